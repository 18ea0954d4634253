# A hook that nothing answers holds each instance until it times out. So the hooks
# are made after the function can answer them, and destroyed before it is.

resource "aws_autoscaling_lifecycle_hook" "terminate" {
  for_each = var.groups

  name                   = var.hook_name
  autoscaling_group_name = each.value.name
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout      = each.value.heartbeat_timeout
  default_result         = upper(coalesce(each.value.on_failure, var.on_failure))

  depends_on = [aws_cloudwatch_event_target.this, aws_eks_access_entry.this]
}

resource "aws_autoscaling_lifecycle_hook" "launch" {
  for_each = { for key, group in var.groups : key => group if coalesce(group.launch_hook, var.launch_hook_name != null) }

  name                   = local.launch_hook_name
  autoscaling_group_name = each.value.name
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_LAUNCHING"
  heartbeat_timeout      = each.value.heartbeat_timeout
  default_result         = "CONTINUE"

  depends_on = [aws_cloudwatch_event_target.this, aws_eks_access_entry.this]
}

# Terraform destroys a hook before its group, and has no way to leave it in place. This resource only puts the consequence in the plan.
resource "terraform_data" "nodes_leave_undrained_once_this_is_destroyed" {
  for_each = var.groups

  triggers_replace = "Without its hook, the nodes of ${each.value.name} are NOT DRAINED. Before you destroy or replace that group, scale it to 0 and wait."
}
