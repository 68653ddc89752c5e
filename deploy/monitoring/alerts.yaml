# Prometheus rules for `keeptil serve`. Copies that share a state
# report the same figures, so each rule takes the maximum and fires once.
groups:
  - name: keeptil
    rules:
      - alert: KeeptilDown
        expr: absent(keeptil_policy_rejected)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No copy of keeptil serve can be scraped, so nothing may be running the policy.

      - alert: KeeptilObligationBreached
        expr: max by (obligation) (keeptil_obligation_verdict{verdict="breached"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "Obligation {{ $labels.obligation }} is breached. `keeptil prove` names the cause."

      - alert: KeeptilObligationInDoubt
        expr: max by (obligation) (keeptil_obligation_verdict{verdict=~"at_risk|unknown"}) == 1
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Obligation {{ $labels.obligation }} is at risk, or cannot be checked."

      - alert: KeeptilVerdictsStale
        expr: time() - max(keeptil_last_proof_timestamp_seconds) > 3 * max(keeptil_proof_interval_seconds)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The obligations have not been checked for three times serve.prove_every.

      - alert: KeeptilErasureOverdue
        expr: max(keeptil_erasure_requests{status="overdue"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} erasure requests are past their deadline. `keeptil erase list` says why."

      - alert: KeeptilErasureNearDeadline
        expr: max(keeptil_erasure_requests_near) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} erasure requests are near their deadline, and not done."

      - alert: KeeptilErasureWaiting
        expr: max(keeptil_erasure_requests_waiting) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} erasure requests are over erasure.limits, and erase nothing until they are approved."

      - alert: KeeptilRunsFailing
        expr: max by (store) (keeptil_last_run_status{status="failed"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Runs on store {{ $labels.store }} fail."

      - alert: KeeptilRunsLate
        expr: time() - max by (store) (keeptil_last_success_timestamp_seconds > 0) > 2 * max by (store) (keeptil_schedule_interval_seconds)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "No run on store {{ $labels.store }} has succeeded for twice its schedule."

      - alert: KeeptilPlanWaiting
        expr: max by (store) (keeptil_plan_pending) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A limit stopped store {{ $labels.store }}, and nothing is deleted there until its plan is approved."

      - alert: KeeptilArchivingFailing
        expr: max by (store) (keeptil_archiving_failing) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The streams of store {{ $labels.store }} are not being archived, and the server goes on expiring them."

      - alert: KeeptilArchiveGap
        expr: max by (rule) (increase(keeptil_archive_gaps_total[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: "Data under rule {{ $labels.rule }} was lost before it was archived."

      - alert: KeeptilStreamWindowShort
        expr: max by (store, stream) (keeptil_stream_window_seconds / keeptil_stream_max_age_seconds) < 0.9
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "Stream {{ $labels.stream }} keeps only {{ $value | humanizePercentage }} of its max_age, since a size limit binds first."

      - alert: KeeptilPolicyRejected
        expr: max(keeptil_policy_rejected) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy file is bad. The old policy stays in force until the next restart, which will fail.

      - alert: KeeptilWebhookFailing
        expr: max(min_over_time(keeptil_webhook_queued[30m])) > 0 or max(increase(keeptil_webhook_dropped_total[1h])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Messages do not reach the webhook.
