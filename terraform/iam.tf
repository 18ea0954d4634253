locals {
  role_arn = var.existing_role == null ? aws_iam_role.this[0].arn : var.existing_role.arn
}

# It takes names and not ARNs, so that the first plan shows the whole policy.
module "policy" {
  source = "./modules/policy"

  partition    = local.partition
  region       = local.region
  account_id   = local.account_id
  cluster_name = var.cluster_name

  log_group            = aws_cloudwatch_log_group.this.name
  queue                = aws_sqs_queue.failed_invocations.name
  bucket               = local.bucket
  route_purge_document = local.route_purge_document

  mode               = var.mode
  balancers          = var.balancers
  on_eks             = local.on_eks
  delivers_binary    = var.route_purge && var.route_purge_path == null
  replaces           = contains([var.rebalance, var.maintenance], "replace")
  gate_documents     = [var.pre_drain_document, var.pre_terminate_document]
  secret_arns        = [local.settings.KUBECONFIG_SECRET, var.management_kubeconfig_secret_arn, var.webhook_secret_arn]
  role_arns          = var.kubeconfig_role_arns
  secret_key_arns    = var.secret_kms_key_arns
  bucket_kms_key_arn = var.bucket_kms_key_arn
  event_bus          = var.event_bus
}

resource "aws_iam_role" "this" {
  count = var.existing_role == null ? 1 : 0

  # Roles are global, and a function's name is unique only in its region.
  name                 = "${var.name}-${local.region}"
  description          = "The role of offramp for the cluster ${var.cluster_name}."
  permissions_boundary = var.permissions_boundary_arn
  tags                 = var.tags

  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Principal = { Service = "lambda.amazonaws.com" }, Action = "sts:AssumeRole" }]
  })

  lifecycle {
    ignore_changes       = [name]
    replace_triggered_by = [aws_cloudwatch_log_group.this.name]
  }
}

resource "aws_iam_role_policy" "this" {
  count = var.existing_role == null ? 1 : 0

  name   = "offramp"
  role   = aws_iam_role.this[0].name
  policy = module.policy.json
}

resource "aws_eks_access_entry" "this" {
  count = var.create_access_entry && local.on_eks ? 1 : 0

  cluster_name      = var.cluster_name
  principal_arn     = local.role_arn
  kubernetes_groups = ["offramp"]
  tags              = var.tags
}
