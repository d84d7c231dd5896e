groups:
  - name: demur-guarantee
    rules:
      - alert: DemurSuspended
        expr: max by (model) (demur_suspended) == 1
        labels: {severity: critical}
        annotations:
          summary: "The audit shows that {{ $labels.model }} breaks a promise. Every image goes to a person until it is certified again."

      - alert: DemurSourceDrifted
        expr: max by (model, source) (demur_source_drifted) == 1 unless max by (model, source) (demur_source_broken) == 1
        labels: {severity: critical}
        annotations:
          summary: "Images from {{ $labels.source }} have changed, so {{ $labels.model }} gives them no guarantee."

      - alert: DemurSourceBroken
        expr: max by (model, source) (demur_source_broken) == 1
        labels: {severity: critical}
        annotations:
          summary: "The audit of {{ $labels.source }} shows that {{ $labels.model }} breaks a promise. Its images go to a person."

      - alert: DemurUnlistedSource
        expr: max by (model, source) (demur_source_unlisted) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} is not in --sources, so {{ $labels.model }} gives its images no guarantee."

      - alert: DemurAuditErrorsMounting
        expr: max by (model, promise) (demur_audit_evidence) > 0.7 unless on (model) max by (model) (demur_suspended) == 1
        labels: {severity: warning}
        annotations:
          summary: "The audit of {{ $labels.model }} is most of the way to suspending it."

      - alert: DemurAuditCannotConfirm
        expr: |
          max by (model, promise) (demur_audit_error_high) > 2 * max by (model, promise) (demur_audit_limit)
          and max by (model, promise) (demur_audit_verdicts * demur_audit_limit) >= 30
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Even with many verdicts, the error of {{ $labels.model }} could be twice what it promises. Look for unresolved images."

      - alert: DemurLabelMixChanged
        expr: max by (model, source) (demur_label_mix_changed) == 1
        for: 6h
        labels: {severity: info}
        annotations:
          summary: "The mix of labels from {{ $labels.source }} is not the one that {{ $labels.model }} was certified for."

      - alert: DemurReviewsWaiting
        expr: max by (model) (demur_oldest_review_seconds) > 86400
        labels: {severity: warning}
        annotations:
          summary: "An image of {{ $labels.model }} has waited over a day for a person."

      - alert: DemurCaseLeftOpen
        expr: max by (model) (demur_cases_overdue) > 0
        labels: {severity: warning}
        annotations:
          summary: "A case of {{ $labels.model }} has been open too long, and has no result. See /worklist."

      - alert: DemurCasesWaiting
        expr: max by (model) (demur_oldest_waiting_case_seconds) > 14400
        labels: {severity: warning}
        annotations:
          summary: "A case of {{ $labels.model }} has waited over four hours for a reader."

      - alert: DemurUncertifiedModel
        expr: max by (model) (demur_model_info{certified="false"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is serving with no guarantee. Run demur calibrate."

  - name: demur-service
    rules:
      - alert: DemurDown
        # The last two are for Ray, whose exporter stays up when its replicas die.
        expr: |
          up{job="demur"} == 0 or absent(up{job="demur"})
          or (up{job="demur"} unless on (job) demur_model_info)
          or (up{job="demur"} and on (job) time() - max by (job) (demur_replica_seen_seconds) > 60)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot reach Demur.

      - alert: DemurDatabaseDown
        expr: min(demur_database_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The review database is down or full, so predictions are refused.

      - alert: DemurImagesNearTheCap
        expr: max(demur_waiting_image_bytes / demur_max_stored_image_bytes) > 0.7
        labels: {severity: warning}
        annotations:
          summary: Images that wait take most of the storage limit. Once it is reached, every prediction is refused.

      - alert: DemurRetentionPaused
        expr: max(demur_retention_paused) == 1
        labels: {severity: warning}
        annotations:
          summary: Images are long past their retention time. Check the clock, before they are deleted.

      - alert: DemurErasurePending
        expr: max(demur_erasure_pending) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Another program has the review database open, which keeps erased data in its files.

      - alert: DemurReplicaBehind
        expr: max by (model) (demur_replica_behind) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A replica serves a replaced version of {{ $labels.model }}, with no guarantee. Check its folder."

      - alert: DemurResultsWaiting
        expr: |
          max by (destination, cause) (demur_outbox_waiting) > 0
          and on (destination) max by (destination) (demur_oldest_outbox_seconds) > 600
          unless on (destination, cause) (
            max by (destination, cause) (demur_outbox_waiting{cause="queued"})
            and on (destination) max by (destination) (demur_outbox_waiting{cause!="queued"}) > 0
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Results for {{ $labels.destination }} have waited over ten minutes: {{ $labels.cause }}. /status says more."

      - alert: DemurInboxStuck
        expr: min(demur_inbox_up) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Files in the inbox cannot be listed, decided or moved. /status says why.

      - alert: DemurDicomDeferred
        expr: sum(rate(demur_arrivals_total{door="dicom", outcome="deferred"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: DICOM senders keep being told that Demur is out of resources.

      - alert: DemurErrors
        expr: |
          sum(rate(demur_requests_total{route=~".*/(predict|infer).*", status=~"500|504"}[5m]))
          / sum(rate(demur_requests_total{route=~".*/(predict|infer).*"}[5m])) > 0.01
          or sum(rate(demur_batch_failures_total{status="500"}[5m])) / sum(rate(demur_predictions_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of predictions fail or time out.

      - alert: DemurSlow
        expr: |
          histogram_quantile(0.99, sum by (le) (rate(demur_request_seconds_bucket{route=~".*/(predict|infer)"}[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One prediction in a hundred takes over 2.5 s.

      - alert: DemurSaturated
        expr: |
          max(avg_over_time(demur_queue_depth[5m]) / demur_queue_capacity) > 0.8
          or sum(rate(demur_requests_total{route=~".*/(predict|infer).*", status="503"}[5m])) > 0
          or sum(rate(ray_serve_num_http_requests_total{application="demur", status_code="503"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The queue is nearly full, or is refusing requests. Add cores or replicas.
