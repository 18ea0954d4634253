locals {
  alarm_actions = var.alarm_topic[*].arn

  alarm_defaults = {
    namespace  = "offramp"
    dimensions = { Cluster = var.cluster_name }
    statistic  = "Sum"
    period     = 60
    periods    = 1
    datapoints = null
    comparison = "GreaterThanThreshold"
    threshold  = 0
    missing    = "notBreaching"
    actions    = local.alarm_actions
  }

  alarm_differences = {
    failed-departure = {
      summary    = "An instance left with work undone, or was abandoned."
      metric     = "FailedDepartures"
      periods    = 5
      datapoints = 1
    }
    # One data point in three minutes is enough, so that a hand-over does not clear it.
    blocked-drain = {
      summary    = "A blocked pod is running out of time. `offramp hold` stops its clock."
      metric     = "SecondsLeft"
      statistic  = "Minimum"
      periods    = 3
      datapoints = 1
      comparison = "LessThanThreshold"
      threshold  = var.blocked_warning_seconds
    }
    stalled-drain = {
      summary    = "A drain is blocked, and nothing has moved for seven minutes."
      metric     = "SecondsStalled"
      statistic  = "Maximum"
      periods    = 3
      datapoints = 1
      threshold  = 420
    }
    stuck-instance = {
      summary    = "Instances are only being kept alive, since the bucket fails or a departure keeps crashing the function."
      metric     = "InstancesStuck"
      statistic  = "Maximum"
      periods    = 5
      datapoints = 3
    }
    # An instance refresh refuses to start on an alarm that lacks data, so missing data must count as good.
    forced-pod = {
      summary    = "A pod was deleted past its PodDisruptionBudget or annotation."
      metric     = "PodsForcedByTimeout"
      periods    = 15
      datapoints = 1
    }
    workload-harmed = {
      summary    = "A departure has left a workload short of pods, or has cut a job off."
      metric     = "WorkloadsHarmed"
      periods    = 5
      datapoints = 1
    }
    launch-timeout = {
      summary    = "A new instance's Node was not ready in time."
      metric     = "LaunchTimeouts"
      periods    = 15
      datapoints = 1
    }
    group-without-hook = {
      summary   = "A group of the cluster lacks the hook, so its instances go undrained."
      metric    = "GroupsWithoutHook"
      statistic = "Maximum"
      period    = 600
      missing   = "ignore"
    }
    # A new alarm finds no tick in the minutes before it was made, and goes off. So it notifies only through the composite alarm.
    tick-stopped = {
      summary    = "Nothing resumes departures, or finds those whose events were lost."
      metric     = "Ticks"
      periods    = 5
      comparison = "LessThanThreshold"
      threshold  = 1
      missing    = "breaching"
      actions    = []
    }
    failed-invocations = {
      summary    = "Lambda has given up on an event."
      namespace  = "AWS/SQS"
      metric     = "ApproximateNumberOfMessagesVisible"
      dimensions = { QueueName = aws_sqs_queue.failed_invocations.name }
      statistic  = "Maximum"
      period     = 300
    }
  }

  alarms = aws_cloudwatch_metric_alarm.this
}

# No alarm has ok_actions, since CloudWatch would run them for each new alarm. EventBridge's default bus gets every change of state.
resource "aws_cloudwatch_metric_alarm" "this" {
  for_each = { for name, alarm in local.alarm_differences : name => merge(local.alarm_defaults, alarm) }

  alarm_name          = "${var.name}-${each.key}"
  alarm_description   = "${each.value.summary} See ${each.key} in offramp's docs/troubleshooting.md."
  namespace           = each.value.namespace
  metric_name         = each.value.metric
  dimensions          = each.value.dimensions
  statistic           = each.value.statistic
  period              = each.value.period
  evaluation_periods  = each.value.periods
  datapoints_to_alarm = each.value.datapoints
  comparison_operator = each.value.comparison
  threshold           = each.value.threshold
  treat_missing_data  = each.value.missing
  alarm_actions       = each.value.actions
  tags                = var.tags

  # The composite alarm's wait must not begin until the schedule can invoke the function.
  depends_on = [aws_cloudwatch_event_target.this]
}

resource "aws_cloudwatch_composite_alarm" "tick_stopped" {
  count = var.alarm_topic == null ? 0 : 1

  alarm_name        = "${var.name}-tick-stopped-notification"
  alarm_description = local.alarms["tick-stopped"].alarm_description
  alarm_rule        = "ALARM(\"${local.alarms["tick-stopped"].alarm_name}\")"
  alarm_actions     = local.alarm_actions
  tags              = var.tags

  # It notifies only if it is still in alarm after the wait, which outlasts the time to count a first tick.
  # CloudWatch offers that wait only with a suppressor. This one is in alarm only while the function runs, and has notified already.
  actions_suppressor {
    alarm            = local.alarms["blocked-drain"].alarm_name
    wait_period      = 300
    extension_period = 60
  }
}
