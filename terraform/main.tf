# If the caller gives this module a depends_on with pending changes, a plan can't read these. A name that is made of them
# would be unknown, and its resource replaced. So each such resource ignores changes to its name.
data "aws_partition" "current" {}
data "aws_region" "current" {}
data "aws_caller_identity" "current" {}

locals {
  partition  = data.aws_partition.current.partition
  region     = data.aws_region.current.region
  account_id = data.aws_caller_identity.current.account_id

  launch_hook_name = coalesce(var.launch_hook_name, "offramp-launch")

  on_eks  = var.kubeconfig == null && var.kubeconfig_secret == null
  package = coalesce(var.package, { file = "${path.module}/../function.zip", s3_bucket = null, s3_key = null, s3_object_version = null })

  settings = {
    CLUSTER_NAME                 = var.cluster_name
    HOOK_NAME                    = var.hook_name
    KUBECONFIG                   = var.kubeconfig
    KUBECONFIG_SECRET            = one(var.kubeconfig_secret[*].arn)
    MANAGEMENT_KUBECONFIG_SECRET = var.management_kubeconfig_secret_arn
    STATE_BUCKET                 = local.bucket
    ROUTE_PURGE_DOCUMENT         = local.route_purge_document
    ROUTE_PURGE_PATH             = var.route_purge_path
    MODE                         = var.mode
    ORDER                        = var.order
    ON_FAILURE                   = var.on_failure
    DRAIN_TIMEOUT                = var.drain_timeout
    VOLUME_TIMEOUT               = var.volume_timeout
    PURGE_TIMEOUT                = var.purge_timeout
    DELETE_NODE                  = var.delete_node
    SURGE                        = var.surge
    ELB_RATE                     = var.elb_rate
    BALANCERS                    = var.balancers
    MAX_DRAINS                   = var.max_drains
    PRE_DRAIN_DOCUMENT           = var.pre_drain_document
    PRE_TERMINATE_DOCUMENT       = var.pre_terminate_document
    GATE_TIMEOUT                 = var.gate_timeout
    LAUNCH_HOOK_NAME             = local.launch_hook_name
    LAUNCH_TIMEOUT               = var.launch_timeout
    ON_LAUNCH_TIMEOUT            = var.on_launch_timeout
    WEBHOOK_SECRET               = var.webhook_secret_arn
    WEBHOOK_FORMAT               = var.webhook_format
    WEBHOOK_EVENTS               = var.webhook_events
    EVENT_BUS                    = var.event_bus
    ALARM_TOPIC_ARN              = one(var.alarm_topic[*].arn)
    REBALANCE                    = var.rebalance
    MAINTENANCE                  = var.maintenance
    MAX_REPLACEMENTS             = var.max_replacements
    KARPENTER                    = var.karpenter
    # The alarms that stop an instance refresh which `offramp roll` has started.
    REFRESH_ALARMS = join(" ", formatlist("${var.name}-%s", ["stalled-drain", "launch-timeout", "workload-harmed", "forced-pod", "stuck-instance"]))
    # template.yaml declares these two for `sam local invoke`. They change nothing in Lambda.
    AWS_ENDPOINT_URL          = null
    AWS_EC2_METADATA_DISABLED = true
  }
}

resource "aws_lambda_function" "this" {
  function_name = var.name
  description   = "Drains the departing nodes of ${var.cluster_name}."
  handler       = "bootstrap"
  runtime       = "provided.al2023"
  architectures = [var.architecture]
  memory_size   = var.memory_size
  timeout       = 900
  role          = local.role_arn
  tags          = var.tags

  filename          = local.package.file
  source_code_hash  = local.package.file == null ? null : filebase64sha256(local.package.file)
  s3_bucket         = local.package.s3_bucket
  s3_key            = local.package.s3_key
  s3_object_version = local.package.s3_object_version

  environment {
    variables = { for name, value in local.settings : name => value == null ? "" : tostring(value) }
  }

  logging_config {
    log_format = "Text"
    log_group  = aws_cloudwatch_log_group.this.name
  }

  dynamic "vpc_config" {
    for_each = var.vpc[*]
    content {
      subnet_ids         = vpc_config.value.subnet_ids
      security_group_ids = concat(vpc_config.value.security_group_ids, aws_security_group.function[*].id)
    }
  }

  # A changed setting must not reach the function before the permission that it needs,
  # and the function must write nothing before the bucket has its key and its policy.
  depends_on = [
    aws_iam_role_policy.this,
    aws_s3_bucket_policy.this,
    aws_s3_bucket_server_side_encryption_configuration.this,
  ]

  lifecycle {
    precondition {
      condition     = local.package.file == null ? true : fileexists(local.package.file)
      error_message = "The function's package is missing. Set package to the function.zip of a release or of `make dist`, or use the module from that archive."
    }
  }
}

resource "aws_lambda_function_event_invoke_config" "this" {
  function_name = aws_lambda_function.this.function_name
  # The tick finds whatever an event was about, so an old one is of no use.
  maximum_event_age_in_seconds = 600
  maximum_retry_attempts       = 2

  destination_config {
    on_failure {
      destination = aws_sqs_queue.failed_invocations.arn
    }
  }

  # Lambda can refuse one change to a function while it is making another.
  depends_on = [aws_lambda_permission.this]
}

resource "aws_sqs_queue" "failed_invocations" {
  name                      = "${var.name}-failed-invocations"
  message_retention_seconds = 1209600
  sqs_managed_sse_enabled   = true
  tags                      = var.tags

  depends_on = [aws_cloudwatch_log_group.this]
}

# Creating a queue, a rule or an alarm takes over one of the same name, while creating a log group fails.
# So they all wait for this, and a second deployment that has kept the default name can't harm the first.
resource "aws_cloudwatch_log_group" "this" {
  name              = "/aws/lambda/${var.name}"
  retention_in_days = var.log_retention_days
  tags              = var.tags
}
