# An OpenTelemetry Collector for tokenpace: OTLP in, metrics out to Prometheus, traces out to Jaeger.
#   otelcol-contrib --config collector-config.yaml
# Every address is a variable that defaults to loopback.
#
# By itself it serves the metrics for any Prometheus to scrape. The compose file sets
# COLLECTOR_METRICS_EXPORTER=otlp_http/prometheus, so that it pushes them to Prometheus 3.

receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:COLLECTOR_GRPC_ADDRESS:-127.0.0.1:4317}
      http:
        endpoint: ${env:COLLECTOR_HTTP_ADDRESS:-127.0.0.1:4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512
    spike_limit_mib: 128
  batch:
    timeout: 1s

exporters:
  # Prometheus's OTLP receiver.
  otlp_http/prometheus:
    endpoint: ${env:COLLECTOR_PROMETHEUS_URL:-http://127.0.0.1:9090/api/v1/otlp}
    # While Prometheus is down, exports wait here and keep their times, so that they leave no gap.
    retry_on_failure:
      max_elapsed_time: 1h
    sending_queue:
      queue_size: 4000
  # Scrape this with `honor_labels: true`, so that `job` and `instance` stay the app's service and process.
  prometheus:
    endpoint: ${env:COLLECTOR_METRICS_ADDRESS:-127.0.0.1:8889}
    # The dashboard and the rules use the names that this gives.
    translation_strategy: UnderscoreEscapingWithSuffixes
    # Only OpenMetrics carries exemplars.
    enable_open_metrics: true
    without_scope_info: true
    # Longer than the apps' export interval, and shorter than the hold of TokenpaceCallsStuck.
    metric_expiration: 5m
  # Jaeger's OTLP/HTTP receiver. On this host it cannot have 4318, which is taken above.
  otlp_http/jaeger:
    endpoint: ${env:COLLECTOR_JAEGER_URL:-http://127.0.0.1:14318}

service:
  telemetry:
    metrics:
      # The Collector's own metrics would open one more port, 8888.
      level: none
  pipelines:
    metrics:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters:
        - ${env:COLLECTOR_METRICS_EXPORTER:-prometheus}
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [otlp_http/jaeger]
