rule_files: [../prometheus/alerts.yml]

scrape_configs:
  - job_name: demur
    scrape_interval: 15s
    authorization: {credentials_file: auth_token}  # a link to ~/.ray/auth_token
    static_configs:
      - targets: ["127.0.0.1:8080"]  # one for each node
    # Without Ray's prefix, the alerts and the dashboard work unchanged.
    metric_relabel_configs:
      - {source_labels: [__name__], regex: "ray_(demur_.*)", target_label: __name__}
