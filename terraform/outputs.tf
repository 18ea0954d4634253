output "function_name" {
  description = "The function's name."
  value       = aws_lambda_function.this.function_name
}

output "function_arn" {
  description = "The function's ARN."
  value       = aws_lambda_function.this.arn
}

output "role_arn" {
  description = "The role that the cluster must put in the group offramp."
  value       = local.role_arn
}

output "policy_json" {
  description = "The IAM policy that the function needs. With existing_role, it is yours to attach."
  value       = module.policy.json
}

output "log_group" {
  description = "The name of the function's log group."
  value       = aws_cloudwatch_log_group.this.name
}

output "failed_invocations_queue" {
  description = "The URL of the queue where events go that the function failed on three times."
  value       = aws_sqs_queue.failed_invocations.url
}

output "forced_pod_alarm_name" {
  description = "Name it in an instance refresh's alarm_specification, and the refresh stops when a pod is forced."
  value       = local.alarms["forced-pod"].alarm_name
}

output "launch_timeout_alarm_name" {
  description = "Name it there too, and the refresh stops when a new instance's Node is not ready in time."
  value       = local.alarms["launch-timeout"].alarm_name
}

output "alarm_arns" {
  description = "The ARNs of the alarms, by the end of their names, such as forced-pod."
  value       = { for key, alarm in local.alarms : key => alarm.arn }
}

output "bucket_name" {
  description = "The bucket that holds the records."
  value       = local.bucket
}

output "document_name" {
  description = "The purge's SSM document, or null without route_purge."
  value       = one(aws_ssm_document.route_purge[*].name)
}
