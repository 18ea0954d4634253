# Alerts on the Node conditions that offramp writes, as kube-state-metrics exports them.
# Add this file to Prometheus's rule_files, or use it as the spec of a PrometheusRule.
#
# kube-state-metrics exports a condition's status but not its reason. So these rules can't tell a blocked drain from a slow one,
# nor offramp's conditions from another writer's. To page within minutes of a block, use offramp's webhook or event bus.
groups:
  - name: offramp
    rules:
      - alert: OfframpDrainTakesLong
        expr: max by (cluster, node) (kube_node_status_condition{condition="DrainInProgress", status="true"}) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.node }} has been draining for over 30 minutes.'
          description: 'A pod may be blocking the drain, and is forced when its time is up. Run: offramp status {{ $labels.node }}'

      # A node that waits for its turn has no Drained condition, and so does not match.
      - alert: OfframpDrainIncomplete
        expr: |
          max by (cluster, node) (kube_node_status_condition{condition="Drained", status="false"}) == 1
          and on (cluster, node) kube_node_status_condition{condition="DrainInProgress", status="false"} == 1
          and on (cluster, node) kube_node_status_condition{condition="Ready", status="true"} == 1
          and on (cluster, node) kube_node_spec_unschedulable == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.node }} is still running and cordoned after a drain that did not complete.'
          description: 'Terminate the instance, or put it back with offramp drain --undo. Run: offramp history {{ $labels.node }}'

      # An instance that runs in a warm pool matches too.
      - alert: OfframpDrainedNodeRemains
        expr: |
          max by (cluster, node) (kube_node_status_condition{condition="Drained", status="true"}) == 1
          and on (cluster, node) kube_node_status_condition{condition="Ready", status="true"} == 1
          and on (cluster, node) kube_node_spec_unschedulable == 1
        for: 1h
        labels:
          severity: info
        annotations:
          summary: '{{ $labels.node }} was drained over an hour ago, and is still running.'
          description: 'A hold or a gate may be keeping it, or it was drained by hand. Run: offramp status {{ $labels.node }}'

      - alert: OfframpMaintenancePending
        expr: |
          max by (cluster, node) (kube_node_status_condition{condition="MaintenancePlanned", status="true"}) == 1
          unless on (cluster, node) kube_node_status_condition{condition=~"DrainInProgress|Drained", status="true"} == 1
        for: 1h
        labels:
          severity: info
        annotations:
          summary: '{{ $labels.node }} has had maintenance planned for over an hour, and is not being drained.'
          description: 'To replace it before AWS acts, run: offramp roll {{ $labels.node }}'
