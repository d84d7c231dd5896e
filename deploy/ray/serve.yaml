# deploy/ray/start.sh && serve deploy deploy/ray/serve.yaml
http_options: {host: 127.0.0.1, port: 8000}

applications:
  - name: demur
    import_path: demur.service.ray_app:app
    runtime_env:
      env_vars:  # any DEMUR_* setting; model folders must be at the same path on every node
        DEMUR_MODELS: digits,blood-cells
        DEMUR_THREADS: "1"  # as many as num_cpus
    deployments:
      - name: Demur
        ray_actor_options:
          num_cpus: 1
          num_gpus: 0  # 0.25 puts four replicas on each GPU
        autoscaling_config:
          min_replicas: 2
          max_replicas: 8
          target_ongoing_requests: 8
        max_ongoing_requests: 32
        max_queued_requests: 256  # beyond which Ray's proxy answers 503
        graceful_shutdown_timeout_s: 40
        logging_config: {enable_access_log: false}  # a URL may hold a patient's name

logging_config: {enable_access_log: false}
