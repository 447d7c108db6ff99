rule_files: [../../packaging/med-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'med_open_findings{kind="loop"}', values: 0 1 0 0 0 0 0 0}
      - {series: 'med_open_findings{kind="unknown"}', values: 1 1 0 0 0 0 0 0}
      - {series: med_check_lag_seconds, values: 0 0 0 0 0 0 0 0}
      - {series: med_recorder_up, values: 1 1 1 1 1 0 0 0}
      - {series: 'med_source_up{source="hv1"}', values: 1 1 0 0 0 0 0 0}
    alert_rule_test:
      - {eval_time: 0m, alertname: NetworkBroken}
      - eval_time: 1m
        alertname: NetworkBroken
        exp_alerts: [{exp_labels: {severity: page, kind: loop}, exp_annotations: {summary: 1 open of kind loop}}]
      - eval_time: 4m
        alertname: NetworkNotRecorded
        exp_alerts: [{exp_labels: {severity: ticket, source: hv1}, exp_annotations: {summary: hv1 is down}}]
      - eval_time: 7m
        alertname: NetworkNotRecorded
        exp_alerts: [{exp_labels: {severity: ticket}, exp_annotations: {summary: The recorder is down}}]
      - {eval_time: 7m, alertname: NetworkNotChecked}
