# A local stack for tokenpace. Start it with: docker compose up -d
# It has no passwords, so every port is published on loopback only.
name: tokenpace

services:
  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    command: [--config=/etc/collector-config.yaml]
    environment:
      COLLECTOR_GRPC_ADDRESS: 0.0.0.0:4317
      COLLECTOR_HTTP_ADDRESS: 0.0.0.0:4318
      COLLECTOR_METRICS_EXPORTER: otlp_http/prometheus
      COLLECTOR_PROMETHEUS_URL: http://prometheus:9090/api/v1/otlp
      COLLECTOR_JAEGER_URL: http://jaeger:4318
    volumes:
      - ../collector-config.yaml:/etc/collector-config.yaml:ro
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    depends_on: [jaeger, prometheus]

  prometheus:
    image: prom/prometheus:v3.16.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.enable-otlp-receiver
      # Puts a zero before each series' first sample, without which a process's first calls would not be counted.
      - --enable-feature=created-timestamp-zero-ingestion
      - --enable-feature=exemplar-storage
      # Prometheus would otherwise refuse the metrics of an app that is set to export deltas.
      - --enable-feature=otlp-deltatocumulative
      # Loads rules.yml again when `tokenpace stack` rewrites it.
      - --config.auto-reload
      - --web.external-url=http://localhost:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090

  alertmanager:
    image: prom/alertmanager:v0.35.0
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --cluster.listen-address=
      - --web.external-url=http://localhost:9093
    volumes:
      - ./alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    ports:
      - 127.0.0.1:9093:9093

  jaeger:
    image: jaegertracing/jaeger:2.23.0
    command: [--config=/etc/jaeger.yaml]
    environment:
      JAEGER_OTLP_ADDRESS: 0.0.0.0:4318
      JAEGER_UI_ADDRESS: 0.0.0.0:16686
    volumes:
      - ./jaeger.yaml:/etc/jaeger.yaml:ro
    ports:
      - 127.0.0.1:16686:16686

  grafana:
    image: grafana/grafana:13.2.3
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tokenpace.json
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/tokenpace.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/tokenpace.yaml:ro
      - ./grafana/tokenpace.json:/etc/grafana/dashboards/tokenpace.json:ro
      - grafana:/var/lib/grafana
    ports:
      - 127.0.0.1:3000:3000
    depends_on: [prometheus]

volumes:
  prometheus:
  alertmanager:
  grafana:
