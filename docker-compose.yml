x-hardened: &hardened
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  demur:
    <<: *hardened
    build: {context: ., target: "${IMAGE_TARGET:-serving}"}  # torch also serves folders that were never compiled
    init: true
    ports: ["127.0.0.1:8000:8000"]
    env_file: [{path: .env, required: false}]  # any DEMUR_* setting
    environment:
      DEMUR_MODELS: ${DEMUR_MODELS:-/models}
    volumes:
      - ${MODELS_DIR:-./models}:/models:ro
      - compiled:/var/cache/demur
    logging: {driver: local, options: {max-size: 100m, max-file: "10"}}  # the decision log
    mem_limit: 4g
    memswap_limit: 4g  # no swap and no core dumps: either would put images on disk
    ulimits: {core: 0}
    stop_grace_period: 45s  # longer than the drain, which ends 5 s after DEMUR_REQUEST_TIMEOUT_SECONDS

  prometheus:
    <<: *hardened
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    mem_limit: 1g

  grafana:
    <<: *hardened
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"  # as a viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/demur.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./deploy/grafana:/etc/grafana/provisioning:ro
      - grafana:/var/lib/grafana
    mem_limit: 512m

volumes:
  compiled:
  prometheus:
  grafana:
