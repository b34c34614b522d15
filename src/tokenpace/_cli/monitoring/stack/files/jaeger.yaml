# Jaeger v2 with OTLP/HTTP in and its UI out. Traces are kept in memory, and the oldest are dropped.

receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:JAEGER_OTLP_ADDRESS:-127.0.0.1:14318}

exporters:
  jaeger_storage_exporter:
    trace_storage: recent

extensions:
  jaeger_storage:
    backends:
      recent:
        memory:
          max_traces: 50000
  jaeger_query:
    # Jaeger would otherwise send traces of its own queries to localhost:4317.
    enable_tracing: false
    storage:
      traces: recent
    http:
      endpoint: ${env:JAEGER_UI_ADDRESS:-127.0.0.1:16686}
    grpc:
      # Unused, but it cannot be switched off: any free port will do.
      endpoint: 127.0.0.1:0

service:
  extensions: [jaeger_storage, jaeger_query]
  telemetry:
    metrics:
      level: none
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
