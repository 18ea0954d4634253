# The function's IAM policy. This needs no provider, so the scenarios can render it for each of their settings.

terraform {
  required_version = ">= 1.9"
}

locals {
  arn = {
    for service in ["autoscaling", "ec2", "eks", "elasticloadbalancing", "events", "logs", "sqs", "ssm"] :
    service => "arn:${var.partition}:${service}:${var.region}:${var.account_id}"
  }
  bucket = "arn:${var.partition}:s3:::${var.bucket}"

  acts      = var.mode == "act"
  gates     = local.acts ? compact(var.gate_documents) : []
  documents = local.acts ? compact(concat([var.route_purge_document], local.gates)) : []

  # These are the tags that can name the cluster, as in internal/tags: in the key, or in the value.
  named_in_key   = ["kubernetes.io/cluster/${var.cluster_name}", "sigs.k8s.io/cluster-api-provider-aws/cluster/${var.cluster_name}"]
  named_in_value = ["eks:cluster-name", "KubernetesCluster"]

  cluster_tags = {
    autoscaling = concat(
      [for key in local.named_in_key : { Null = { "autoscaling:ResourceTag/${key}" = "false" } }],
      [for key in local.named_in_value : { StringEquals = { "autoscaling:ResourceTag/${key}" = var.cluster_name } }],
    )
    ssm = concat(
      [for key in local.named_in_key : { StringLike = { "ssm:resourceTag/${key}" = "*" } }],
      [for key in local.named_in_value : { StringEquals = { "ssm:resourceTag/${key}" = var.cluster_name } }],
    )
    # The AWS Load Balancer Controller writes a fifth tag.
    balancers = concat(
      [for key in local.named_in_key : { Null = { "aws:ResourceTag/${key}" = "false" } }],
      [for key in concat(local.named_in_value, ["elbv2.k8s.aws/cluster"]) : { StringEquals = { "aws:ResourceTag/${key}" = var.cluster_name } }],
    )
  }

  deregister = ["elasticloadbalancing:DeregisterInstancesFromLoadBalancer", "elasticloadbalancing:DeregisterTargets"]

  on_balancers = [for condition in local.cluster_tags.balancers : {
    Action    = local.deregister
    Resource  = local.acts && var.balancers == "cluster" ? ["${local.arn.elasticloadbalancing}:*"] : []
    Condition = condition
  }]

  on_groups = [for condition in local.cluster_tags.autoscaling : {
    Action = concat(
      ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"],
      local.acts && var.replaces ? ["autoscaling:TerminateInstanceInAutoScalingGroup"] : [],
    )
    Resource  = ["${local.arn.autoscaling}:autoScalingGroup:*:autoScalingGroupName/*"]
    Condition = condition
  }]

  on_instances = [for condition in local.cluster_tags.ssm : {
    Action    = ["ssm:SendCommand"]
    Resource  = length(local.documents) > 0 ? ["${local.arn.ec2}:instance/*"] : []
    Condition = condition
  }]

  statements = [
    {
      Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
      Resource = ["${local.arn.logs}:log-group:${var.log_group}:*"]
    },
    {
      Action   = ["sqs:SendMessage"]
      Resource = ["${local.arn.sqs}:${var.queue}"]
    },
    # IAM can't narrow these to a resource.
    {
      Action = [
        "autoscaling:DescribeAutoScalingGroups",
        "autoscaling:DescribeInstanceRefreshes",
        "autoscaling:DescribeLifecycleHooks",
        "autoscaling:DescribeScalingActivities",
        "autoscaling:DescribeWarmPool",
        "ec2:DescribeInstances",
        "ec2:DescribeLaunchTemplates",
        "elasticloadbalancing:DescribeInstanceHealth",
        "elasticloadbalancing:DescribeLoadBalancerAttributes",
        "elasticloadbalancing:DescribeLoadBalancers",
        "elasticloadbalancing:DescribeTags",
        "elasticloadbalancing:DescribeTargetGroupAttributes",
        "elasticloadbalancing:DescribeTargetGroups",
        "elasticloadbalancing:DescribeTargetHealth",
      ]
      Resource = ["*"]
    },
    # Not by tag: a load balancer made by hand can hold a node too.
    {
      Action   = local.deregister
      Resource = local.acts && var.balancers == "all" ? formatlist("${local.arn.elasticloadbalancing}:%s/*", ["loadbalancer", "targetgroup"]) : []
    },
    # To turn connection draining on for a Service's classic load balancer. The cloud controller manager names the cluster by one of two tags.
    {
      Action    = ["elasticloadbalancing:ModifyLoadBalancerAttributes"]
      Resource  = local.acts ? ["${local.arn.elasticloadbalancing}:loadbalancer/*"] : []
      Condition = { Null = { "aws:ResourceTag/kubernetes.io/cluster/${var.cluster_name}" = "false", "aws:ResourceTag/kubernetes.io/service-name" = "false" } }
    },
    {
      Action    = ["elasticloadbalancing:ModifyLoadBalancerAttributes"]
      Resource  = local.acts ? ["${local.arn.elasticloadbalancing}:loadbalancer/*"] : []
      Condition = { StringEquals = { "aws:ResourceTag/KubernetesCluster" = var.cluster_name }, Null = { "aws:ResourceTag/kubernetes.io/service-name" = "false" } }
    },
    {
      Action   = ["eks:DescribeCluster"]
      Resource = var.on_eks ? ["${local.arn.eks}:cluster/${var.cluster_name}"] : []
    },
    {
      Action   = ["secretsmanager:GetSecretValue"]
      Resource = compact(var.secret_arns)
    },
    {
      Action   = ["sts:AssumeRole"]
      Resource = var.role_arns
    },
    {
      Action   = ["events:PutEvents"]
      Resource = [for bus in compact([var.event_bus]) : "${local.arn.events}:event-bus/${bus}"]
    },
    # These are the only documents that it may send. on_instances says to which instances.
    {
      Action   = ["ssm:SendCommand"]
      Resource = [for document in local.documents : "${local.arn.ssm}:document/${document}"]
    },
    {
      Action   = ["ssm:DescribeInstanceInformation", "ssm:GetCommandInvocation"]
      Resource = length(compact([var.route_purge_document])) > 0 ? ["*"] : []
    },
    # To read a gate's result, and to learn whether a leader that crashed had sent its document.
    {
      Action   = ["ssm:ListCommandInvocations"]
      Resource = length(local.gates) > 0 ? ["*"] : []
    },
    {
      Action    = ["kms:Decrypt"]
      Resource  = var.secret_key_arns
      Condition = { StringEquals = { "kms:ViaService" = "secretsmanager.${var.region}.amazonaws.com" } }
    },
    {
      Action    = ["kms:GenerateDataKey"]
      Resource  = compact([var.bucket_kms_key_arn])
      Condition = { StringEquals = { "kms:ViaService" = "s3.${var.region}.amazonaws.com" } }
    },
    # An object keeps the key that it was written with, also after bucket_kms_key_arn has changed.
    # This lets S3 decrypt the objects of this bucket, and nothing else.
    {
      Action   = ["kms:Decrypt"]
      Resource = ["arn:${var.partition}:kms:${var.region}:*:key/*"]
      Condition = {
        StringEquals = { "kms:ViaService" = "s3.${var.region}.amazonaws.com" }
        StringLike   = { "kms:EncryptionContext:aws:s3:arn" = [local.bucket, "${local.bucket}/*"] }
      }
    },
    # Without ListBucket, S3 also answers 403 for a key that is only missing.
    {
      Action   = ["s3:ListBucket"]
      Resource = [local.bucket]
    },
    {
      Action   = ["s3:GetObject", "s3:PutObject", "s3:DeleteObject"]
      Resource = formatlist("${local.bucket}/%s", ["active/*", "lease.json"])
    },
    # The function moves notices of an older format from here into active/.
    {
      Action   = ["s3:GetObject", "s3:DeleteObject"]
      Resource = ["${local.bucket}/notices/*"]
    },
    {
      Action   = ["s3:GetObject", "s3:PutObject"]
      Resource = formatlist("${local.bucket}/%s", ["cluster.json", "state.json", "cache/*"])
    },
    {
      Action   = ["s3:GetObject"]
      Resource = ["${local.bucket}/holds/*"]
    },
    {
      Action   = ["s3:PutObject"]
      Resource = formatlist("${local.bucket}/%s", var.mode == "observe" ? ["history/*", "plans/*"] : ["history/*"])
    },
    # A presigned URL carries its signer's permissions, hence GetObject.
    {
      Action   = ["s3:GetObject", "s3:PutObject"]
      Resource = var.delivers_binary ? ["${local.bucket}/route-purge/*"] : []
    },
  ]

  # A statement with no resource belongs to a feature that is off.
  json = jsonencode({
    Version = "2012-10-17"
    Statement = [
      for statement in concat(local.statements, local.on_groups, local.on_instances, local.on_balancers) :
      merge({ Effect = "Allow" }, statement) if length(statement.Resource) > 0
    ]
  })
}
