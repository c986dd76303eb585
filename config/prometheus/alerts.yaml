# Example alert rules, as a Prometheus rule file. They fit a PrometheusRule's spec as they are.
groups:
  - name: capkops
    rules:
      - alert: CapkopsStoreUnreadable
        expr: sum by (namespace, control_plane, reason) (increase(capkops_store_errors_total[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No Machine of {{ $labels.control_plane }} can be made, because of {{ $labels.reason }}.
      - alert: CapkopsStoreStale
        expr: capkops_store_snapshot_age_seconds > 900
        labels: {severity: warning}
        annotations:
          summary: The store of {{ $labels.control_plane }} was last read over 15 minutes ago.
      - alert: CapkopsMachinesWaiting
        expr: capkops_configs_waiting > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Machines of {{ $labels.control_plane }} have no bootstrap data. Their KopsConfigs say why.
      - alert: CapkopsSecretsSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(capkops_time_to_secret_seconds_bucket[15m]))) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One Machine in ten waits over 30 seconds for its bootstrap data.
      - alert: CapkopsNodeBroken
        expr: capkops_nodes{state=~"Broken|Unresponsive"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Maintenance has left a node of {{ $labels.control_plane }} out of service.
      - alert: CapkopsMaintenanceFailed
        expr: capkops_nodes{state="Failed"} > 0
        labels: {severity: warning}
        annotations:
          summary: The last maintenance of a node of {{ $labels.control_plane }} failed.
      - alert: CapkopsNodesDrifted
        expr: capkops_nodes_drifted > 0
        for: 3d
        labels: {severity: info}
        annotations:
          summary: Nodes of {{ $labels.control_plane }} differ from what new ones would be.
      - alert: CapkopsCertificatesExpiring
        expr: capkops_certificate_expiry_days < 21
        labels: {severity: critical}
        annotations:
          summary: A node certificate of {{ $labels.control_plane }} expires soon. The CertificatesValid condition of its KopsConfig or KopsNode says what to do.
      - alert: CapkopsMaintenanceHalted
        expr: capkops_maintenance_state{state=~"Halted|Stalled"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Maintenance of {{ $labels.control_plane }} is {{ $labels.state }}. Its Maintaining condition says why.
      - alert: CapkopsGateUnreadable
        expr: capkops_maintenance_waiting{reason="GateUnreadable"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A gate that cannot be evaluated blocks maintenance of {{ $labels.control_plane }}. capkops status names it.
      # The rest look back 15 minutes, so that a new leader or a short outage of the cluster does not restart their wait.
      - alert: CapkopsRebootRequired
        expr: max by (namespace, control_plane) (last_over_time(capkops_nodes_reboot{state="Required"}[15m])) > 0
        for: 3d
        labels: {severity: warning}
        annotations:
          summary: Nodes of {{ $labels.control_plane }} have needed a reboot for three days.
      - alert: CapkopsRebootStillRequired
        expr: max by (namespace, control_plane) (last_over_time(capkops_nodes_reboot{state="StillRequired"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A node of {{ $labels.control_plane }} still asks for a reboot after one. Its KopsConfig or KopsNode says why.
      # Long enough for monthly patching. Updates of held packages count too.
      - alert: CapkopsSecurityUpdatesPending
        expr: max by (namespace, control_plane) (last_over_time(capkops_security_updates_pending[15m])) > 0
        for: 35d
        labels: {severity: warning}
        annotations:
          summary: Nodes of {{ $labels.control_plane }} have had security updates pending for five weeks.
      - alert: CapkopsRebootNeedUnknown
        expr: max by (namespace, control_plane) (last_over_time(capkops_nodes_reboot{state="Unknown"}[15m])) > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: It is unknown whether some nodes of {{ $labels.control_plane }} need a reboot.
      - alert: CapkopsSecurityUpdatesUnknown
        expr: max by (namespace, control_plane) (last_over_time(capkops_nodes_security_updates_unknown[15m])) > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: The pending security updates of some nodes of {{ $labels.control_plane }} are unknown.
