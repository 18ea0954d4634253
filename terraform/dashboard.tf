locals {
  steps  = ["cordon", "pre-drain", "drain", "volumes", "balancers", "pre-terminate", "purge", "complete"]
  causes = ["NoNode", "NodeNotReady", "StartupTaint", "DaemonSetNotReady", "MissingResource", "Unknown"]

  # A metric is its name, and then any dimension besides the cluster.
  graphs = [
    { title = "Departures", width = 8, stat = "Sum", period = 300, metrics = [for result in ["CONTINUE", "ABANDON", "INTERRUPTED", "CLOSED"] : ["Departures", "Result", result]] },
    { title = "Failures and harm", width = 8, stat = "Sum", period = 300, metrics = [["FailedDepartures"], ["FailedPurges"], ["PodsForced"], ["PodsForcedByTimeout"], ["WorkloadsHarmed"]] },
    { title = "Seconds a step, at most", width = 8, stat = "Maximum", period = 300, metrics = [for step in local.steps : ["StepSeconds", "Step", step]] },
    { title = "Pods blocked", width = 8, stat = "Maximum", period = 60, metrics = [["PodsBlocked"]] },
    { title = "Seconds left for a blocked pod", width = 8, stat = "Minimum", period = 60, metrics = [["SecondsLeft"]] },
    { title = "Seconds since a block moved", width = 8, stat = "Maximum", period = 60, metrics = [["SecondsStalled"]] },
    { title = "Instances stuck", width = 8, stat = "Maximum", period = 60, metrics = [for cause in ["BucketFails", "KeepsCrashing"] : ["InstancesStuck", "Cause", cause]] },
    { title = "Routes purged", width = 8, stat = "Sum", period = 300, metrics = [["RoutesPurged"]] },
    { title = "Seconds a launch, at most", width = 8, stat = "Maximum", period = 300, metrics = [for result in ["CONTINUE", "ABANDON"] : ["LaunchSeconds", "Result", result]] },
    { title = "Launches that timed out", width = 8, stat = "Sum", period = 300, metrics = [for cause in local.causes : ["LaunchTimeouts", "Cause", cause]] },
    { title = "Failed notifications", width = 8, stat = "Sum", period = 300, metrics = [["FailedNotifications"]] },
    { title = "Ticks in five minutes", width = 8, stat = "Sum", period = 300, metrics = [["Ticks"]] },
    { title = "Groups without the hook", width = 8, stat = "Maximum", period = 600, metrics = [["GroupsWithoutHook"]] },
  ]

  alarm_widget = {
    type   = "alarm"
    width  = 24
    height = 3
    properties = {
      title  = "Alarms"
      alarms = [for name in ["failed-departure", "blocked-drain", "stalled-drain", "stuck-instance", "forced-pod", "workload-harmed", "group-without-hook", "tick-stopped", "failed-invocations"] : local.alarms[name].arn]
    }
  }

  graph_widgets = [for graph in local.graphs : {
    type   = "metric"
    width  = graph.width
    height = 6
    properties = {
      title   = graph.title
      region  = local.region
      stat    = graph.stat
      period  = graph.period
      metrics = [for metric in graph.metrics : concat(["offramp", metric[0], "Cluster", var.cluster_name], slice(metric, 1, length(metric)))]
    }
  }]
}

resource "aws_cloudwatch_dashboard" "this" {
  count = var.create_dashboard ? 1 : 0

  # Dashboards are global, and a function's name is unique only in its region.
  dashboard_name = "${var.name}-${local.region}"
  dashboard_body = jsonencode({ widgets = concat([local.alarm_widget], local.graph_widgets) })

  lifecycle {
    ignore_changes       = [dashboard_name]
    replace_triggered_by = [aws_cloudwatch_log_group.this.name]
  }
}
