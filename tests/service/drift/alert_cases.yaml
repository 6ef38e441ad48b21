# For `promtool test rules`. The question `bad` meets every rule, and `good` meets none.
rule_files: [../../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'systemone_audit_alarm{question="bad"}', values: 1+0x60}
      - {series: 'systemone_audit_alarm{question="good"}', values: 0+0x60}
      - {series: 'systemone_drift_detected{question="bad"}', values: 1+0x60}
      - {series: 'systemone_drift_detected{question="good"}', values: 0+0x50 1+0x10}
      - {series: 'systemone_drift_rows{question="bad",sample="recent"}', values: 1000+0x60}
      - {series: 'systemone_drift_rows{question="good",sample="recent"}', values: 10+0x60}
      - {series: 'systemone_drift_accepted_share{question="bad",sample="training"}', values: 0.8+0x60}
      - {series: 'systemone_drift_accepted_share{question="bad",sample="recent"}', values: 0.5+0x60}
      - {series: 'systemone_drift_accepted_share{question="good",sample="training"}', values: 0.8+0x60}
      - {series: 'systemone_drift_accepted_share{question="good",sample="recent"}', values: 0.5+0x60}
      - {series: 'systemone_audit_drawn{question="bad"}', values: 0+1x60}
      - {series: 'systemone_audit_labelled{question="bad"}', values: 0+0x60}
      - {series: 'systemone_audit_drawn{question="good"}', values: 0+1x60}
      - {series: 'systemone_audit_labelled{question="good"}', values: 0+1x60}
      - {series: 'systemone_near_misses_total{question="bad"}', values: 0+1x60}
      - {series: 'systemone_near_misses_total{question="good"}', values: 5+0x60}
      - {series: 'systemone_reloads_total{outcome="failed"}', values: 0+0x55 1+0x5}
    promql_expr_test:
      - expr: count by (alertname, question) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="SystemOneGuaranteeBroken",question="bad"}', value: 1}
          - {labels: '{alertname="SystemOneDrift",question="bad"}', value: 1}
          - {labels: '{alertname="SystemOneAcceptedShareFell",question="bad"}', value: 1}
          - {labels: '{alertname="SystemOneAuditsUnanswered",question="bad"}', value: 1}
          - {labels: '{alertname="SystemOneNearMisses",question="bad"}', value: 1}
          - {labels: '{alertname="SystemOneReloadFailed"}', value: 1}
