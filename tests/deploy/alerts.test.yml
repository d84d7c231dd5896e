rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: each alert on the guarantee fires for its own cause alone
    interval: 1m
    input_series:
      - {series: 'demur_suspended{model="bad"}', values: 1+0x430}
      - {series: 'demur_suspended{model="good"}', values: 0+0x430}
      - {series: 'demur_source_drifted{model="good", source="new"}', values: 1+0x430}
      - {series: 'demur_source_drifted{model="good", source="old"}', values: 0+0x430}
      - {series: 'demur_source_drifted{model="good", source="clinic"}', values: 1+0x430}
      - {series: 'demur_source_broken{model="good", source="clinic"}', values: 1+0x430}
      - {series: 'demur_source_broken{model="good", source="new"}', values: 0+0x430}
      - {series: 'demur_source_unlisted{model="good", source="stray"}', values: 1+0x430}
      - {series: 'demur_source_unlisted{model="good", source="old"}', values: 0+0x430}
      - {series: 'demur_label_mix_changed{model="good", source="old"}', values: 1+0x430}
      - {series: 'demur_label_mix_changed{model="good", source="new"}', values: 0+0x430}
      - {series: 'demur_audit_evidence{model="bad", promise="error"}', values: 1.2+0x430}
      - {series: 'demur_audit_evidence{model="shaky", promise="error"}', values: 0.8+0x430}
      - {series: 'demur_audit_evidence{model="good", promise="error"}', values: 0.2+0x430}
      - {series: 'demur_audit_error_high{model="shaky", promise="error"}', values: 0.03+0x430}
      - {series: 'demur_audit_verdicts{model="shaky", promise="error"}', values: 4000+0x430}
      - {series: 'demur_audit_limit{model="shaky", promise="error"}', values: 0.01+0x430}
      - {series: 'demur_audit_error_high{model="young", promise="error"}', values: 0.03+0x430}
      - {series: 'demur_audit_verdicts{model="young", promise="error"}', values: 400+0x430}
      - {series: 'demur_audit_limit{model="young", promise="error"}', values: 0.01+0x430}
      - {series: 'demur_audit_error_high{model="good", promise="error"}', values: 0.009+0x430}
      - {series: 'demur_audit_verdicts{model="good", promise="error"}', values: 4000+0x430}
      - {series: 'demur_audit_limit{model="good", promise="error"}', values: 0.01+0x430}
      - {series: 'demur_oldest_review_seconds{model="bad"}', values: 90000+0x430}
      - {series: 'demur_oldest_review_seconds{model="good"}', values: 600+0x430}
      - {series: 'demur_database_up', values: 0+0x430}
    alert_rule_test:
      - eval_time: 7h
        alertname: DemurSuspended
        exp_alerts:
          - exp_labels: {severity: critical, model: bad}
            exp_annotations: {summary: "The audit shows that bad breaks a promise. Every image goes to a person until it is certified again."}
      - eval_time: 7h
        alertname: DemurSourceDrifted
        exp_alerts:
          - exp_labels: {severity: critical, model: good, source: new}
            exp_annotations: {summary: "Images from new have changed, so good gives them no guarantee."}
      - eval_time: 7h
        alertname: DemurSourceBroken
        exp_alerts:
          - exp_labels: {severity: critical, model: good, source: clinic}
            exp_annotations: {summary: "The audit of clinic shows that good breaks a promise. Its images go to a person."}
      - eval_time: 7h
        alertname: DemurUnlistedSource
        exp_alerts:
          - exp_labels: {severity: warning, model: good, source: stray}
            exp_annotations: {summary: "stray is not in --sources, so good gives its images no guarantee."}
      - eval_time: 7h
        alertname: DemurAuditErrorsMounting
        exp_alerts:
          - exp_labels: {severity: warning, model: shaky, promise: error}
            exp_annotations: {summary: "The audit of shaky is most of the way to suspending it."}
      - eval_time: 7h
        alertname: DemurAuditCannotConfirm
        exp_alerts:
          - exp_labels: {severity: warning, model: shaky, promise: error}
            exp_annotations: {summary: "Even with many verdicts, the error of shaky could be twice what it promises. Look for unresolved images."}
      - eval_time: 7h
        alertname: DemurLabelMixChanged
        exp_alerts:
          - exp_labels: {severity: info, model: good, source: old}
            exp_annotations: {summary: "The mix of labels from old is not the one that good was certified for."}
      - eval_time: 7h
        alertname: DemurReviewsWaiting
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: "An image of bad has waited over a day for a person."}
      - eval_time: 7h
        alertname: DemurDatabaseDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The review database is down or full, so predictions are refused."}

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
      - {series: 'demur_model_info{job="demur"}', values: 1+0x20}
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

  - name: on Ray, whose proxy refuses and whose exporter outlives the replicas
    interval: 1m
    input_series:
      - {series: 'up{job="demur"}', values: 1+0x30}
      - {series: 'demur_model_info{job="demur"}', values: 1+0x30}
      - {series: 'demur_replica_seen_seconds{job="demur"}', values: 0+60x20 1200+0x9}
      - {series: 'ray_serve_num_http_requests_total{application="demur", status_code="503"}', values: 0+5x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: DemurSaturated, exp_alerts: *saturated}
      - {eval_time: 20m, alertname: DemurDown}
      - eval_time: 25m
        alertname: DemurDown
        exp_alerts:
          - exp_labels: {severity: critical, job: demur}
            exp_annotations: {summary: Prometheus cannot reach Demur.}

  - name: the alerts on the record are silent for an hour, and fire once their causes begin
    interval: 1m
    input_series:
      - {series: 'demur_max_stored_image_bytes', values: 1000+0x200}
      - {series: 'demur_waiting_image_bytes', values: 690+0x60 710+0x140}
      - {series: 'demur_retention_paused', values: 0+0x60 1+0x140}
      - {series: 'demur_erasure_pending', values: 1+0x50 0+0x9 1+0x140}
      - {series: 'demur_replica_behind{model="cells"}', values: 0+0x57 1+0x143}
      - {series: 'demur_cases_overdue{model="cells"}', values: 0+0x60 1+0x140}
      - {series: 'demur_oldest_waiting_case_seconds{model="cells"}', values: 10000+60x200}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing", alertname!="DemurDown"}
        eval_time: 1h
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname!="DemurDown"})
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="DemurImagesNearTheCap"}', value: 1}
          - {labels: '{alertname="DemurRetentionPaused"}', value: 1}
          - {labels: '{alertname="DemurErasurePending"}', value: 1}
          - {labels: '{alertname="DemurReplicaBehind"}', value: 1}
          - {labels: '{alertname="DemurCaseLeftOpen"}', value: 1}
          - {labels: '{alertname="DemurCasesWaiting"}', value: 1}

  - name: the alerts on the hospital's doors say what waits, and why
    interval: 1m
    input_series:
      - {series: 'demur_outbox_waiting{destination="dicom", cause="queued"}', values: 40+0x60}
      - {series: 'demur_outbox_waiting{destination="dicom", cause="unreachable"}', values: 1+0x60}
      - {series: 'demur_outbox_waiting{destination="dicom", cause="refused"}', values: 0+0x60}
      - {series: 'demur_oldest_outbox_seconds{destination="dicom"}', values: 0+60x60}
      - {series: 'demur_outbox_waiting{destination="inbox", cause="queued"}', values: 3+0x60}
      - {series: 'demur_oldest_outbox_seconds{destination="inbox"}', values: 1+0x60}
      - {series: 'demur_outbox_waiting{destination="webhook", cause="queued"}', values: 9+0x60}
      - {series: 'demur_outbox_waiting{destination="webhook", cause="refused"}', values: 0+0x60}
      - {series: 'demur_oldest_outbox_seconds{destination="webhook"}', values: 0+60x60}
      - {series: 'demur_inbox_up', values: 1+0x5 0+0x55}
      - {series: 'demur_arrivals_total{door="dicom", outcome="deferred"}', values: 0+0x5 1+1x55}
    promql_expr_test:
      - expr: ALERTS{alertstate="firing", alertname!="DemurDown"}
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname, destination, cause) (ALERTS{alertstate="firing", alertname!="DemurDown"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="DemurResultsWaiting", destination="dicom", cause="unreachable"}', value: 1}
          - {labels: '{alertname="DemurResultsWaiting", destination="webhook", cause="queued"}', value: 1}
          - {labels: '{alertname="DemurInboxStuck"}', value: 1}
          - {labels: '{alertname="DemurDicomDeferred"}', value: 1}
