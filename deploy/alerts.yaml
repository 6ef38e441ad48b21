# Example alerting rules for Prometheus: list this file under `rule_files`.
# They expect the servers to be scraped as the job `systemone`.
groups:
  # docs/operations/serving.md says what to do about each.
  - name: systemone-health
    rules:
      - alert: SystemOneDown
        # Service discovery drops a server that is gone, which leaves no series.
        expr: up{job="systemone"} == 0 or absent(up{job="systemone"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "systemone cannot be scraped {{ $labels.instance }}"

      - alert: SystemOneNotReady
        expr: systemone_ready == 0
        # Longer than a start with compiled kernels.
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} does not answer; the log says why"

      - alert: SystemOneEngineRestarted
        expr: increase(systemone_engine_restarts_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "The engine of {{ $labels.model }} on {{ $labels.instance }} restarted; the log says why"

      # One restart may be an upgrade.
      - alert: SystemOneRestarting
        expr: changes(process_start_time_seconds{job="systemone"}[30m]) > 1
        labels:
          severity: critical
        annotations:
          summary: "The server on {{ $labels.instance }} keeps restarting"

      - alert: SystemOneOverloaded
        expr: |
          sum by (job, instance) (rate(systemone_requests_total{code="OVERLOADED"}[5m]))
            / sum by (job, instance) (rate(systemone_requests_total{route=~"/v1/.*"}[5m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanizePercentage }} of its requests: it is too busy, or cannot write its database"

      - alert: SystemOneFailing
        expr: |
          sum by (job, instance) (rate(systemone_requests_total{route=~"/v1/.*",code=~"BACKEND_(NOT_READY|UNAVAILABLE|PROTOCOL_ERROR)|.*_TIMEOUT|INTERNAL_ERROR"}[5m]))
            / sum by (job, instance) (rate(systemone_requests_total{route=~"/v1/.*"}[5m])) > 0.05
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its requests"

      - alert: SystemOneDecisionsLost
        expr: increase(systemone_recorded_decisions_total{outcome="lost"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} could not store decisions, so they can get no feedback"

      - alert: SystemOneLabelMassLow
        expr: |
          rate(systemone_label_mass_bucket{le="0.5"}[30m])
            / ignoring (le) rate(systemone_label_mass_count[30m]) > 0.2
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} often answers with no option's label: the prompt does not suit the traffic"

  # docs/guides/feedback.md says what to do about each.
  - name: systemone-guarantees
    rules:
      - alert: SystemOneGuaranteeBroken
        expr: systemone_audit_alarm == 1
        labels:
          severity: critical
        annotations:
          summary: "Audits show that {{ $labels.question }} of {{ $labels.file }} breaks its certified error rate"

      - alert: SystemOneDrift
        expr: systemone_drift_detected == 1
        # A burst from one caller can fill the window for a while.
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Traffic for {{ $labels.question }} of {{ $labels.file }} has drifted: {{ $labels.signal }}"

      # A limit of your own, here on the extra work for whoever handles the abstentions.
      - alert: SystemOneAcceptedShareFell
        expr: |
          systemone_drift_accepted_share{sample="training"}
            - ignoring (sample) systemone_drift_accepted_share{sample="recent"} > 0.2
          and ignoring (sample) systemone_drift_rows{sample="recent"} >= 500
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.question }} of {{ $labels.file }} accepts {{ $value | humanizePercentage }} less of its answers than in training"

      - alert: SystemOneAuditsUnanswered
        expr: delta(systemone_audit_drawn[3d]) > 20 and changes(systemone_audit_labelled[3d]) == 0
        labels:
          severity: warning
        annotations:
          summary: "Nobody labels the audits of {{ $labels.question }} of {{ $labels.file }}, so its alarm cannot fire"

      - alert: SystemOneNearMisses
        expr: increase(systemone_near_misses_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Callers ask a variant of {{ $labels.question }} of {{ $labels.file }}, which has no guarantee"

      - alert: SystemOneReloadFailed
        expr: increase(systemone_reloads_total{outcome="failed"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A reload failed, so the earlier files still answer; the log says why"
