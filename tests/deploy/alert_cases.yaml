# For `promtool test rules`. What is named `bad` meets every rule, and `good` meets none.
rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="systemone",instance="bad"}', values: 1+0x50 0+0x10}
      - {series: 'up{job="systemone",instance="good"}', values: 1+0x59 0}
      - {series: 'systemone_ready{instance="bad"}', values: 0+0x60}
      - {series: 'systemone_ready{instance="good"}', values: 1+0x55 0+0x5}
      - {series: 'systemone_engine_restarts_total{instance="bad"}', values: 0+0x55 1+0x5}
      - {series: 'systemone_engine_restarts_total{instance="good"}', values: 1+0x60}
      - {series: 'process_start_time_seconds{job="systemone",instance="bad"}', values: 1+0x40 2+0x9 3+0x9}
      - {series: 'process_start_time_seconds{job="systemone",instance="good"}', values: 1+0x50 2+0x9}
      - {series: 'systemone_requests_total{instance="bad",route="/v1/systemone",code="OK"}', values: 0+80x60}
      - {series: 'systemone_requests_total{instance="bad",route="/v1/systemone",code="OVERLOADED"}', values: 0+10x60}
      - {series: 'systemone_requests_total{instance="bad",route="/v1/systemone",code="BACKEND_TIMEOUT"}', values: 0+10x60}
      - {series: 'systemone_requests_total{instance="good",route="/v1/systemone",code="OK"}', values: 0+80x60}
      - {series: 'systemone_requests_total{instance="good",route="/v1/systemone",code="OVERLOADED"}', values: 0+1x60}
      - {series: 'systemone_requests_total{instance="good",route="/v1/systemone",code="BACKEND_CAPABILITY_UNSUPPORTED"}', values: 0+50x60}
      - {series: 'systemone_recorded_decisions_total{instance="bad",outcome="lost"}', values: 0+1x60}
      - {series: 'systemone_recorded_decisions_total{instance="good",outcome="stored"}', values: 0+1x60}
      - {series: 'systemone_label_mass_bucket{instance="bad",le="0.5"}', values: 0+5x60}
      - {series: 'systemone_label_mass_count{instance="bad"}', values: 0+10x60}
      - {series: 'systemone_label_mass_bucket{instance="good",le="0.5"}', values: 0+1x60}
      - {series: 'systemone_label_mass_count{instance="good"}', values: 0+10x60}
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
      - expr: count by (alertname, instance, question) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="SystemOneDown",instance="bad"}', value: 1}
          - {labels: '{alertname="SystemOneNotReady",instance="bad"}', value: 1}
          - {labels: '{alertname="SystemOneEngineRestarted",instance="bad"}', value: 1}
          - {labels: '{alertname="SystemOneRestarting",instance="bad"}', value: 1}
          - {labels: '{alertname="SystemOneOverloaded",instance="bad"}', value: 1}
          - {labels: '{alertname="SystemOneFailing",instance="bad"}', value: 1}
          - {labels: '{alertname="SystemOneDecisionsLost",instance="bad"}', value: 1}
          - {labels: '{alertname="SystemOneLabelMassLow",instance="bad"}', value: 1}
          - {labels: '{alertname="SystemOneGuaranteeBroken",question="bad"}', value: 1}
          - {labels: '{alertname="SystemOneDrift",question="bad"}', value: 1}
          - {labels: '{alertname="SystemOneAcceptedShareFell",question="bad"}', value: 1}
          - {labels: '{alertname="SystemOneAuditsUnanswered",question="bad"}', value: 1}
          - {labels: '{alertname="SystemOneNearMisses",question="bad"}', value: 1}
          - {labels: '{alertname="SystemOneReloadFailed"}', value: 1}
  # A server that service discovery has dropped.
  - interval: 1m
    input_series:
      - {series: 'up{job="systemone",instance="gone"}', values: 1+0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SystemOneDown"}', value: 1}
