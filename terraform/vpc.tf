locals {
  network_interface_actions = [
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
  ]
}

# Lambda uses the role to manage the function's network interfaces. The function's own code may not.
resource "aws_iam_role_policy" "network_interfaces" {
  count = var.existing_role == null && var.vpc != null ? 1 : 0

  name = "network-interfaces"
  role = aws_iam_role.this[0].name

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      { Effect = "Allow", Action = local.network_interface_actions, Resource = "*" },
      {
        Effect    = "Deny"
        Action    = local.network_interface_actions
        Resource  = "*"
        Condition = { ArnLike = { "lambda:SourceFunctionArn" = "arn:*:lambda:*:*:function:*" } }
      },
    ]
  })
}

data "aws_subnet" "first" {
  count = length(aws_iam_role_policy.network_interfaces)

  id = var.vpc.subnet_ids[0]
}

resource "terraform_data" "subnet" {
  count = length(aws_iam_role_policy.network_interfaces)

  triggers_replace = var.vpc.subnet_ids[0]
}

# Lambda deletes a function's network interfaces some minutes after the function, and needs the role for that.
# The provider destroys a security group only once its interfaces are gone, so this one, which has no rules, keeps the role until then.
resource "aws_security_group" "function" {
  count = length(aws_iam_role_policy.network_interfaces)

  name_prefix = "${var.name}-"
  description = "Marks the network interfaces of offramp. It allows nothing."
  vpc_id      = data.aws_subnet.first[0].vpc_id
  tags        = var.tags

  depends_on = [aws_iam_role_policy.network_interfaces]

  lifecycle {
    # The function has to leave the group before the group can be destroyed.
    create_before_destroy = true
    # A plan can't read the VPC's id if the module has a depends_on with pending changes.
    ignore_changes       = [vpc_id]
    replace_triggered_by = [terraform_data.subnet[count.index]]
  }
}
