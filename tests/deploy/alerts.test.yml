rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: drift in either direction, but not chance or a trickle
    interval: 1m
    input_series:
      - {series: 'demur_predictions_total{model="steady"}', values: 0+100x90}
      - {series: 'demur_reviews_total{model="steady"}', values: 0+11x90}
      - {series: 'demur_expected_review_ratio{model="steady"}', values: 0.1+0x90}
      - {series: 'demur_predictions_total{model="trickle"}', values: 0+1x90}
      - {series: 'demur_reviews_total{model="trickle"}', values: 0+1x90}
      - {series: 'demur_expected_review_ratio{model="trickle"}', values: 0.1+0x90}
      - {series: 'demur_predictions_total{model="bolder"}', values: 0+100x90}
      - {series: 'demur_reviews_total{model="bolder"}', values: 0+2x90}
      - {series: 'demur_expected_review_ratio{model="bolder"}', values: 0.1+0x90}
      - {series: 'demur_predictions_total{model="restained"}', values: 0+100x90}
      - {series: 'demur_abstentions_total{model="restained", reason="unfamiliar"}', values: 0+6x90}
      - {series: 'demur_expected_abstention_ratio{model="restained", reason="unfamiliar"}', values: 0.01+0x90}
    alert_rule_test:
      - {eval_time: 10m, alertname: DemurAbstainRateMoved}
      - eval_time: 80m
        alertname: DemurAbstainRateMoved
        exp_alerts:
          - exp_labels: {severity: critical, model: bolder, reason: any}
            exp_annotations:
              summary: bolder abstains (any) at another rate than at calibration. The data has drifted, and the guarantee may not hold.
          - exp_labels: {severity: critical, model: restained, reason: unfamiliar}
            exp_annotations:
              summary: restained abstains (unfamiliar) at another rate than at calibration. The data has drifted, and the guarantee may not hold.

  - name: an uncertified model
    interval: 1m
    input_series:
      - {series: 'demur_model_info{model="new", certified="false"}', values: 1+0x10}
      - {series: 'demur_model_info{model="old", certified="true"}', values: 1+0x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: DemurUncertifiedModel
        exp_alerts:
          - exp_labels: {severity: warning, model: new}
            exp_annotations: {summary: new is serving with no guarantee. Run demur calibrate.}

  - name: a service that is well for 20 minutes, and then is not
    interval: 1m
    input_series:
      - {series: 'up{job="demur"}', values: 1+0x20 0+0x20}
      - {series: 'demur_requests_total{route="/predict", status="200"}', values: 0+100x40}
      - {series: 'demur_requests_total{route="/predict", status="415"}', values: 0+50x40}
      - {series: 'demur_requests_total{route="/predict", status="500"}', values: 0+0x20 5+5x20}
      - {series: 'demur_request_seconds_bucket{route="/predict", le="2.5"}', values: 0+100x20 2050+50x20}
      - {series: 'demur_request_seconds_bucket{route="/predict", le="5.0"}', values: 0+100x41}
      - {series: 'demur_request_seconds_bucket{route="/predict", le="+Inf"}', values: 0+100x41}
      - {series: demur_queue_depth, values: 5+0x20 120+0x20}
      - {series: demur_queue_capacity, values: 128+0x40}
    alert_rule_test:
      - {eval_time: 19m, alertname: DemurDown}
      - {eval_time: 19m, alertname: DemurErrors}
      - {eval_time: 19m, alertname: DemurSlow}
      - {eval_time: 19m, alertname: DemurSaturated}
      - eval_time: 39m
        alertname: DemurDown
        exp_alerts:
          - exp_labels: {severity: critical, job: demur}
            exp_annotations: {summary: Prometheus cannot reach Demur.}
      - eval_time: 39m
        alertname: DemurErrors
        exp_alerts: &errors
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Over 1% of predictions fail or time out.}
      - eval_time: 39m
        alertname: DemurSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: One prediction in a hundred takes over 2.5 s.}
      - eval_time: 39m
        alertname: DemurSaturated
        exp_alerts: &saturated
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The queue is nearly full, or is refusing requests. Add cores or replicas."}

  - name: refusals between scrapes, and failures inside batches
    interval: 1m
    input_series:
      - {series: 'demur_requests_total{route="/predict", status="503"}', values: 0+5x20}
      - {series: 'demur_batch_failures_total{status="500"}', values: 0+5x20}
      - {series: 'demur_predictions_total{model="m"}', values: 0+50x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: DemurErrors, exp_alerts: *errors}
      - {eval_time: 15m, alertname: DemurSaturated, exp_alerts: *saturated}
