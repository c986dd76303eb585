# Tests, for promtool, of the example rules that wait minutes. The control plane "good" must never fire.
rule_files: [../../../../config/prometheus/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: capkops_store_errors_total{namespace="a", control_plane="bad", reason="StoreForbidden"}
        values: 0+1x20
      - series: capkops_store_errors_total{namespace="a", control_plane="good", reason="StoreForbidden"}
        values: 0 1x20
    alert_rule_test:
      - {alertname: CapkopsStoreUnreadable, eval_time: 9m}
      - alertname: CapkopsStoreUnreadable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {namespace: a, control_plane: bad, reason: StoreForbidden, severity: critical}
            exp_annotations:
              summary: No Machine of bad can be made, because of StoreForbidden.

  - interval: 1m
    input_series:
      - series: capkops_store_snapshot_age_seconds{namespace="a", control_plane="bad"}
        values: 0+60x20
      - series: capkops_store_snapshot_age_seconds{namespace="a", control_plane="good"}
        values: 60x20
    alert_rule_test:
      - {alertname: CapkopsStoreStale, eval_time: 15m}
      - alertname: CapkopsStoreStale
        eval_time: 16m
        exp_alerts:
          - exp_labels: {namespace: a, control_plane: bad, severity: warning}
            exp_annotations:
              summary: The store of bad was last read over 15 minutes ago.

  - interval: 1m
    input_series:
      - series: capkops_configs_waiting{namespace="a", control_plane="bad"}
        values: 1x20
      - series: capkops_configs_waiting{namespace="a", control_plane="good"}
        values: 0x20
    alert_rule_test:
      - {alertname: CapkopsMachinesWaiting, eval_time: 9m}
      - alertname: CapkopsMachinesWaiting
        eval_time: 10m
        exp_alerts:
          - exp_labels: {namespace: a, control_plane: bad, severity: critical}
            exp_annotations:
              summary: Machines of bad have no bootstrap data. Their KopsConfigs say why.

  - interval: 1m
    input_series:
      - series: capkops_time_to_secret_seconds_bucket{le="30"}
        values: 0+10x30 300x40
      - series: capkops_time_to_secret_seconds_bucket{le="60"}
        values: 0+10x70
      - series: capkops_time_to_secret_seconds_bucket{le="+Inf"}
        values: 0+10x70
    alert_rule_test:
      - {alertname: CapkopsSecretsSlow, eval_time: 40m}
      - alertname: CapkopsSecretsSlow
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: One Machine in ten waits over 30 seconds for its bootstrap data.

  - interval: 1m
    input_series:
      - series: capkops_nodes{namespace="a", control_plane="bad", state="Broken"}
        values: 1x10
      - series: capkops_nodes{namespace="a", control_plane="good", state="Draining"}
        values: 1x10
    alert_rule_test:
      - {alertname: CapkopsNodeBroken, eval_time: 4m}
      - alertname: CapkopsNodeBroken
        eval_time: 5m
        exp_alerts:
          - exp_labels: {namespace: a, control_plane: bad, state: Broken, severity: critical}
            exp_annotations:
              summary: Maintenance has left a node of bad out of service.

  - interval: 1m
    input_series:
      - series: capkops_nodes{namespace="a", control_plane="bad", state="Failed"}
        values: _ 1
      - series: capkops_nodes{namespace="a", control_plane="good", state="Idle"}
        values: 3 3
    alert_rule_test:
      - {alertname: CapkopsMaintenanceFailed, eval_time: 0m}
      - alertname: CapkopsMaintenanceFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {namespace: a, control_plane: bad, state: Failed, severity: warning}
            exp_annotations:
              summary: The last maintenance of a node of bad failed.

  - interval: 1m
    input_series:
      - series: capkops_certificate_expiry_days{namespace="a", control_plane="bad"}
        values: 21 20
      - series: capkops_certificate_expiry_days{namespace="a", control_plane="good"}
        values: 400 400
    alert_rule_test:
      - {alertname: CapkopsCertificatesExpiring, eval_time: 0m}
      - alertname: CapkopsCertificatesExpiring
        eval_time: 1m
        exp_alerts:
          - exp_labels: {namespace: a, control_plane: bad, severity: critical}
            exp_annotations:
              summary: A node certificate of bad expires soon. The CertificatesValid condition of its KopsConfig or KopsNode says what to do.

  - interval: 1m
    input_series:
      - series: capkops_maintenance_state{namespace="a", control_plane="bad", state="Halted"}
        values: 1x20
      - series: capkops_maintenance_state{namespace="a", control_plane="good", state="Waiting"}
        values: 1x20
    alert_rule_test:
      - {alertname: CapkopsMaintenanceHalted, eval_time: 14m}
      - alertname: CapkopsMaintenanceHalted
        eval_time: 15m
        exp_alerts:
          - exp_labels: {namespace: a, control_plane: bad, state: Halted, severity: warning}
            exp_annotations:
              summary: Maintenance of bad is Halted. Its Maintaining condition says why.

  - interval: 1m
    input_series:
      - series: capkops_maintenance_waiting{namespace="a", control_plane="bad", reason="GateUnreadable"}
        values: 1x20
      - series: capkops_maintenance_waiting{namespace="a", control_plane="good", reason="WindowClosed"}
        values: 1x20
    alert_rule_test:
      - {alertname: CapkopsGateUnreadable, eval_time: 14m}
      - alertname: CapkopsGateUnreadable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {namespace: a, control_plane: bad, reason: GateUnreadable, severity: warning}
            exp_annotations:
              summary: A gate that cannot be evaluated blocks maintenance of bad. capkops status names it.

  # The wait outlasts ten minutes without a leader.
  - interval: 1m
    input_series:
      - series: capkops_nodes_reboot{namespace="a", control_plane="bad", state="StillRequired", instance="old"}
        values: 1x9 stale
      - series: capkops_nodes_reboot{namespace="a", control_plane="bad", state="StillRequired", instance="new"}
        values: _x20 1x15 0x5
      - series: capkops_nodes_reboot{namespace="a", control_plane="good", state="StillRequired"}
        values: 0x40
      - series: capkops_nodes_reboot{namespace="a", control_plane="good", state="Required"}
        values: 1x40
    alert_rule_test:
      - {alertname: CapkopsRebootStillRequired, eval_time: 29m}
      - alertname: CapkopsRebootStillRequired
        eval_time: 30m
        exp_alerts:
          - exp_labels: {namespace: a, control_plane: bad, severity: warning}
            exp_annotations:
              summary: A node of bad still asks for a reboot after one. Its KopsConfig or KopsNode says why.
      - {alertname: CapkopsRebootStillRequired, eval_time: 37m}
