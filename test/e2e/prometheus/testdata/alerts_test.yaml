rule_files: [../../../../prometheus/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      # kube-state-metrics has a series for each status, and the value of all but one is 0.
      - {series: 'kube_node_status_condition{node="queued", condition="DrainInProgress", status="true"}', values: 0x90}
      - {series: 'kube_node_status_condition{node="stopped", condition="Ready", status="true"}', values: 0x90}
      - {series: 'kube_node_status_condition{node="draining", condition="DrainInProgress", status="true"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="draining", condition="Drained", status="false"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="draining", condition="Ready", status="true"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="draining", condition="MaintenancePlanned", status="true"}', values: 1x90}
      - {series: 'kube_node_spec_unschedulable{node="draining"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="queued", condition="DrainInProgress", status="false"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="queued", condition="Ready", status="true"}', values: 1x90}
      - {series: 'kube_node_spec_unschedulable{node="queued"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="retained", condition="DrainInProgress", status="false"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="retained", condition="Drained", status="false"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="retained", condition="Ready", status="true"}', values: 1x90}
      - {series: 'kube_node_spec_unschedulable{node="retained"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="uncordoned", condition="DrainInProgress", status="false"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="uncordoned", condition="Drained", status="false"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="uncordoned", condition="Ready", status="true"}', values: 1x90}
      - {series: 'kube_node_spec_unschedulable{node="uncordoned"}', values: 0x90}
      - {series: 'kube_node_status_condition{node="held", condition="DrainInProgress", status="false"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="held", condition="Drained", status="true"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="held", condition="Ready", status="true"}', values: 1x90}
      - {series: 'kube_node_spec_unschedulable{node="held"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="stopped", condition="DrainInProgress", status="false"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="stopped", condition="Drained", status="true"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="stopped", condition="Ready", status="unknown"}', values: 1x90}
      - {series: 'kube_node_spec_unschedulable{node="stopped"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="noticed", condition="MaintenancePlanned", status="true"}', values: 1x90}
      - {series: 'kube_node_status_condition{node="noticed", condition="Ready", status="true"}', values: 1x90}
      - {series: 'kube_node_spec_unschedulable{node="noticed"}', values: 1x90}
      # A second replica of kube-state-metrics raises no second alert.
      - {series: 'kube_node_status_condition{node="draining", condition="DrainInProgress", status="true", pod="b"}', values: 1x90}
      # This drain ends after 40 minutes, and so does its alert.
      - {series: 'kube_node_status_condition{node="slow", condition="DrainInProgress", status="true"}', values: 1x39 0x50}
    alert_rule_test:
      - {alertname: OfframpDrainTakesLong, eval_time: 29m, exp_alerts: []}
      - alertname: OfframpDrainTakesLong
        eval_time: 31m
        exp_alerts:
          - exp_labels: {node: draining, severity: warning}
            exp_annotations:
              summary: 'draining has been draining for over 30 minutes.'
              description: 'A pod may be blocking the drain, and is forced when its time is up. Run: offramp status draining'
          - exp_labels: {node: slow, severity: warning}
            exp_annotations:
              summary: 'slow has been draining for over 30 minutes.'
              description: 'A pod may be blocking the drain, and is forced when its time is up. Run: offramp status slow'
      - alertname: OfframpDrainTakesLong
        eval_time: 45m
        exp_alerts:
          - exp_labels: {node: draining, severity: warning}
            exp_annotations:
              summary: 'draining has been draining for over 30 minutes.'
              description: 'A pod may be blocking the drain, and is forced when its time is up. Run: offramp status draining'
      - {alertname: OfframpDrainIncomplete, eval_time: 14m, exp_alerts: []}
      - alertname: OfframpDrainIncomplete
        eval_time: 16m
        exp_alerts:
          - exp_labels: {node: retained, severity: warning}
            exp_annotations:
              summary: 'retained is still running and cordoned after a drain that did not complete.'
              description: 'Terminate the instance, or put it back with offramp drain --undo. Run: offramp history retained'
      - {alertname: OfframpDrainedNodeRemains, eval_time: 59m, exp_alerts: []}
      - alertname: OfframpDrainedNodeRemains
        eval_time: 61m
        exp_alerts:
          - exp_labels: {node: held, severity: info}
            exp_annotations:
              summary: 'held was drained over an hour ago, and is still running.'
              description: 'A hold or a gate may be keeping it, or it was drained by hand. Run: offramp status held'
      - {alertname: OfframpMaintenancePending, eval_time: 59m, exp_alerts: []}
      - alertname: OfframpMaintenancePending
        eval_time: 61m
        exp_alerts:
          - exp_labels: {node: noticed, severity: info}
            exp_annotations:
              summary: 'noticed has had maintenance planned for over an hour, and is not being drained.'
              description: 'To replace it before AWS acts, run: offramp roll noticed'
