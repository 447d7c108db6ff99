# Prometheus rules for "med check --follow --metrics" and "med record --metrics". Add this file to
# rule_files. How long a finding must last to count is set by --longer-than, so those rules do not wait.
groups:
  - name: med
    rules:
      - alert: NetworkBroken
        expr: med_open_findings{kind!~"unknown|ambiguous"} > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} open of kind {{ $labels.kind }}"
      - alert: NetworkFlapping
        expr: increase(med_findings_total{kind!="unknown"}[10m]) > 5
        labels: {severity: ticket}
        annotations:
          summary: "Findings of kind {{ $labels.kind }} keep opening"
      - alert: NetworkNotChecked
        expr: med_open_findings{kind="unknown"} > 0 or med_check_lag_seconds > 60 or absent(med_check_lag_seconds)
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "MED is behind, not running, or cannot follow a part of the network"
      - alert: NetworkNotRecorded
        expr: med_recorder_up == 0 or (med_source_up == 0 unless on (job, instance) med_recorder_up == 0)
        for: 1m
        labels: {severity: ticket}
        annotations:
          summary: "{{ or $labels.source \"The recorder\" }} is down"
      - alert: RecorderLosesEvents
        expr: increase(med_dropped_events_total[10m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full or too slow"
