route:
  receiver: team
  group_by: [alertname, job]
  group_wait: 10s

receivers:
  # As it stands, alerts only show at http://localhost:9093. To be told of them, add for example:
  #   webhook_configs:
  #     - url: https://example.com/alerts
  - name: team

inhibit_rules:
  # A fast burn soon trips the slow one too.
  - source_matchers: [severity="critical"]
    target_matchers: [severity="warning"]
    equal: [alertname, objective, job, tokenpace_session_name, $split]
