# Example alerting rules for Prometheus: list this file under `rule_files`.
# docs/guides/feedback.md says what to do about each.
groups:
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
