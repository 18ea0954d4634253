locals {
  patterns = {
    terminate = {
      source      = ["aws.autoscaling"]
      detail-type = ["EC2 Instance-terminate Lifecycle Action"]
      detail      = { LifecycleHookName = [var.hook_name] }
    }
    launch = {
      source      = ["aws.autoscaling"]
      detail-type = ["EC2 Instance-launch Lifecycle Action"]
      detail      = { LifecycleHookName = [local.launch_hook_name] }
    }
    spot = {
      source      = ["aws.ec2"]
      detail-type = ["EC2 Spot Instance Interruption Warning", "EC2 Capacity Reservation Instance Interruption Warning"]
    }
    rebalance = {
      source      = ["aws.ec2"]
      detail-type = ["EC2 Instance Rebalance Recommendation"]
    }
    maintenance = {
      source      = ["aws.health"]
      detail-type = ["AWS Health Event"]
      detail      = { service = ["EC2"], eventTypeCategory = ["scheduledChange"] }
    }
  }

  rules = toset(compact([
    "tick",
    "terminate",
    "spot",
    "launch",
    var.rebalance == "ignore" ? null : "rebalance",
    var.maintenance == "ignore" ? null : "maintenance",
  ]))
}

resource "aws_cloudwatch_event_rule" "this" {
  for_each = local.rules

  name                = "${var.name}-${each.key}"
  description         = each.key == "tick" ? "Resumes departures, and finds those whose events were lost." : null
  schedule_expression = each.key == "tick" ? "rate(1 minute)" : null
  event_pattern       = each.key == "tick" ? null : jsonencode(local.patterns[each.key])
  state               = each.key == "spot" && !var.spot_warnings ? "DISABLED" : "ENABLED"
  tags                = var.tags

  depends_on = [aws_cloudwatch_log_group.this]
}

resource "aws_lambda_permission" "this" {
  for_each = local.rules

  statement_id  = each.key
  action        = "lambda:InvokeFunction"
  function_name = aws_lambda_function.this.function_name
  principal     = "events.amazonaws.com"
  source_arn    = aws_cloudwatch_event_rule.this[each.key].arn
}

resource "aws_cloudwatch_event_target" "this" {
  for_each = local.rules

  rule      = aws_cloudwatch_event_rule.this[each.key].name
  target_id = "Function"
  arn       = aws_lambda_function.this.arn

  depends_on = [aws_lambda_permission.this]
}
