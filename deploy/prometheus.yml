global:
  evaluation_interval: 30s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

# The Collector pushes the metrics, so nothing is scraped.
otlp:
  # Keeps each histogram as one series with tokenpace's own edges, in place of a series for each bucket.
  convert_histograms_to_nhcb: true
  # The dashboard and the rules use the names that this gives.
  translation_strategy: UnderscoreEscapingWithSuffixes

storage:
  tsdb:
    # After an outage, the Collector sends up to an hour of exports in any order.
    out_of_order_time_window: 1h
