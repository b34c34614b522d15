global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: collector
    # Keeps `job` and `instance` as the app's service and process. Every query relies on that.
    honor_labels: true
    static_configs:
      - targets: ["collector:8889"]
