route:
  receiver: team
  group_by: [alertname, job]
  group_wait: 10s
  # Or an outage of a second model or route in the same service would wait five minutes to be told.
  group_interval: 1m

receivers:
  # As it stands, alerts only show at http://localhost:9093. To be told of them, add for example:
  #   webhook_configs:
  #     - url: https://example.com/alerts
  - name: team

inhibit_rules:
  # One incident trips several alerts on a limit, and only the gravest is sent.
  - source_matchers: [severity="critical", tokenpace_limit!=""]
    target_matchers: [severity="warning"]
    equal: &same [objective, tokenpace_limit, job, tokenpace_session_name, gen_ai_provider_name, gen_ai_request_model]
  - source_matchers: [alertname="TokenpaceNotServed"]
    target_matchers: [alertname=~"Tokenpace.*BudgetBurn"]
    equal: *same
