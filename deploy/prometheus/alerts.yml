groups:
  - name: demur-drift
    rules:
      - record: model:demur_predictions:increase1h
        expr: sum by (model) (increase(demur_predictions_total[1h]))
      - record: model_reason:demur_abstentions:ratio1h
        expr: |
          (
            sum by (model, reason) (increase(demur_abstentions_total[1h]))
            or label_replace(sum by (model) (increase(demur_reviews_total[1h])), "reason", "any", "", "")
          ) / on (model) group_left model:demur_predictions:increase1h
      - record: model_reason:demur_abstentions:expected
        expr: |
          max by (model, reason) (demur_expected_abstention_ratio)
          or label_replace(max by (model) (demur_expected_review_ratio), "reason", "any", "", "")

      # Two points plus three standard errors, in either direction, over at least 100 predictions.
      - alert: DemurAbstainRateMoved
        expr: |
          abs(model_reason:demur_abstentions:ratio1h{reason=~"any|unfamiliar"} - model_reason:demur_abstentions:expected)
          > 0.02 + 3 * sqrt(
            model_reason:demur_abstentions:expected * (1 - model_reason:demur_abstentions:expected)
            / on (model) group_left () (model:demur_predictions:increase1h >= 100)
          )
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} abstains ({{ $labels.reason }}) at another rate than at calibration. The data has drifted, and the guarantee may not hold."

      - alert: DemurUncertifiedModel
        expr: max by (model) (demur_model_info{certified="false"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is serving with no guarantee. Run demur calibrate."

  - name: demur-service
    rules:
      - alert: DemurDown
        expr: up{job="demur"} == 0 or absent(up{job="demur"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot reach Demur.

      - alert: DemurErrors
        expr: |
          sum(rate(demur_requests_total{route=~".*/predict.*", status=~"500|504"}[5m]))
          / sum(rate(demur_requests_total{route=~".*/predict.*"}[5m])) > 0.01
          or sum(rate(demur_batch_failures_total{status="500"}[5m])) / sum(rate(demur_predictions_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of predictions fail or time out.

      - alert: DemurSlow
        expr: |
          histogram_quantile(0.99, sum by (le) (rate(demur_request_seconds_bucket{route=~".*/predict"}[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One prediction in a hundred takes over 2.5 s.

      - alert: DemurSaturated
        expr: |
          max(avg_over_time(demur_queue_depth[5m]) / demur_queue_capacity) > 0.8
          or sum(rate(demur_requests_total{route=~".*/predict.*", status="503"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The queue is nearly full, or is refusing requests. Add cores or replicas.
