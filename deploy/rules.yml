# Printed by `tokenpace alerts` for the objective: 99% of calls, 2s, 80ms. Run it again to change them.
groups:
- name: tokenpace-first-token
  rules:
  - record: tokenpace:first_token_missed:increase5m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        max by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
          label_replace(
            sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              increase(tokenpace_calls_total{tokenpace_outcome="error"}[5m]) and resets(tokenpace_calls_total{tokenpace_outcome="error"}[5m]) > 0
              or max_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[5m]) - (
                tokenpace_calls_total{tokenpace_outcome="error"} offset 5m <= min_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[5m])
                or min_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[5m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 5m) unless on (job, instance) tokenpace_active_calls offset 5m)
              )
              or max_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[5m])
            ),
            "term", "0", "", ""
          )
          or label_replace(
            sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              increase(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[5m]) and resets(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[5m]) > 0
              or max_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[5m]) - (
                tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"} offset 5m <= min_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[5m])
                or min_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[5m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 5m) unless on (job, instance) tokenpace_active_calls offset 5m)
              )
              or max_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[5m])
            )
            - sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              increase(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[5m]) and resets(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[5m]) > 0
              or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[5m]) - (
                tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"} offset 5m <= min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[5m])
                or min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[5m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 5m) unless on (job, instance) tokenpace_active_calls offset 5m)
              )
              or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[5m])
            ),
            "term", "1", "", ""
          )
          or label_replace(
            sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              label_replace(
                sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_perceived_time_to_first_token_seconds_count[5m]) and resets(tokenpace_perceived_time_to_first_token_seconds_count[5m]) > 0
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_count[5m]) - (
                    tokenpace_perceived_time_to_first_token_seconds_count offset 5m <= min_over_time(tokenpace_perceived_time_to_first_token_seconds_count[5m])
                    or min_over_time(tokenpace_perceived_time_to_first_token_seconds_count[5m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 5m) unless on (job, instance) tokenpace_active_calls offset 5m)
                  )
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_count[5m])
                )
                - sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[5m]) and resets(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[5m]) > 0
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[5m]) - (
                    tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"} offset 5m <= min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[5m])
                    or min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[5m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 5m) unless on (job, instance) tokenpace_active_calls offset 5m)
                  )
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[5m])
                ),
                "term", "0", "", ""
              )
              or label_replace(
                sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_unanswered_wait_seconds_count[5m]) and resets(tokenpace_unanswered_wait_seconds_count[5m]) > 0
                  or max_over_time(tokenpace_unanswered_wait_seconds_count[5m]) - (
                    tokenpace_unanswered_wait_seconds_count offset 5m <= min_over_time(tokenpace_unanswered_wait_seconds_count[5m])
                    or min_over_time(tokenpace_unanswered_wait_seconds_count[5m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 5m) unless on (job, instance) tokenpace_active_calls offset 5m)
                  )
                  or max_over_time(tokenpace_unanswered_wait_seconds_count[5m])
                )
                - sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[5m]) and resets(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[5m]) > 0
                  or max_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[5m]) - (
                    tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"} offset 5m <= min_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[5m])
                    or min_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[5m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 5m) unless on (job, instance) tokenpace_active_calls offset 5m)
                  )
                  or max_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[5m])
                ),
                "term", "1", "", ""
              )
            ),
            "term", "2", "", ""
          )
        )
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_total:increase5m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_calls_total[5m]) and resets(tokenpace_calls_total[5m]) > 0
        or max_over_time(tokenpace_calls_total[5m]) - (
          tokenpace_calls_total offset 5m <= min_over_time(tokenpace_calls_total[5m])
          or min_over_time(tokenpace_calls_total[5m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 5m) unless on (job, instance) tokenpace_active_calls offset 5m)
        )
        or max_over_time(tokenpace_calls_total[5m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_missed:increase1h
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        max by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
          label_replace(
            sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              increase(tokenpace_calls_total{tokenpace_outcome="error"}[1h]) and resets(tokenpace_calls_total{tokenpace_outcome="error"}[1h]) > 0
              or max_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[1h]) - (
                tokenpace_calls_total{tokenpace_outcome="error"} offset 1h <= min_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[1h])
                or min_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[1h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 1h) unless on (job, instance) tokenpace_active_calls offset 1h)
              )
              or max_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[1h])
            ),
            "term", "0", "", ""
          )
          or label_replace(
            sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              increase(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[1h]) and resets(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[1h]) > 0
              or max_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[1h]) - (
                tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"} offset 1h <= min_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[1h])
                or min_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[1h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 1h) unless on (job, instance) tokenpace_active_calls offset 1h)
              )
              or max_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[1h])
            )
            - sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              increase(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[1h]) and resets(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[1h]) > 0
              or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[1h]) - (
                tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"} offset 1h <= min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[1h])
                or min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[1h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 1h) unless on (job, instance) tokenpace_active_calls offset 1h)
              )
              or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[1h])
            ),
            "term", "1", "", ""
          )
          or label_replace(
            sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              label_replace(
                sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_perceived_time_to_first_token_seconds_count[1h]) and resets(tokenpace_perceived_time_to_first_token_seconds_count[1h]) > 0
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_count[1h]) - (
                    tokenpace_perceived_time_to_first_token_seconds_count offset 1h <= min_over_time(tokenpace_perceived_time_to_first_token_seconds_count[1h])
                    or min_over_time(tokenpace_perceived_time_to_first_token_seconds_count[1h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 1h) unless on (job, instance) tokenpace_active_calls offset 1h)
                  )
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_count[1h])
                )
                - sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[1h]) and resets(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[1h]) > 0
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[1h]) - (
                    tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"} offset 1h <= min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[1h])
                    or min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[1h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 1h) unless on (job, instance) tokenpace_active_calls offset 1h)
                  )
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[1h])
                ),
                "term", "0", "", ""
              )
              or label_replace(
                sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_unanswered_wait_seconds_count[1h]) and resets(tokenpace_unanswered_wait_seconds_count[1h]) > 0
                  or max_over_time(tokenpace_unanswered_wait_seconds_count[1h]) - (
                    tokenpace_unanswered_wait_seconds_count offset 1h <= min_over_time(tokenpace_unanswered_wait_seconds_count[1h])
                    or min_over_time(tokenpace_unanswered_wait_seconds_count[1h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 1h) unless on (job, instance) tokenpace_active_calls offset 1h)
                  )
                  or max_over_time(tokenpace_unanswered_wait_seconds_count[1h])
                )
                - sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[1h]) and resets(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[1h]) > 0
                  or max_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[1h]) - (
                    tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"} offset 1h <= min_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[1h])
                    or min_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[1h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 1h) unless on (job, instance) tokenpace_active_calls offset 1h)
                  )
                  or max_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[1h])
                ),
                "term", "1", "", ""
              )
            ),
            "term", "2", "", ""
          )
        )
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_total:increase1h
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_calls_total[1h]) and resets(tokenpace_calls_total[1h]) > 0
        or max_over_time(tokenpace_calls_total[1h]) - (
          tokenpace_calls_total offset 1h <= min_over_time(tokenpace_calls_total[1h])
          or min_over_time(tokenpace_calls_total[1h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 1h) unless on (job, instance) tokenpace_active_calls offset 1h)
        )
        or max_over_time(tokenpace_calls_total[1h])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_missed:increase30m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        max by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
          label_replace(
            sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              increase(tokenpace_calls_total{tokenpace_outcome="error"}[30m]) and resets(tokenpace_calls_total{tokenpace_outcome="error"}[30m]) > 0
              or max_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[30m]) - (
                tokenpace_calls_total{tokenpace_outcome="error"} offset 30m <= min_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[30m])
                or min_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[30m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 30m) unless on (job, instance) tokenpace_active_calls offset 30m)
              )
              or max_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[30m])
            ),
            "term", "0", "", ""
          )
          or label_replace(
            sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              increase(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[30m]) and resets(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[30m]) > 0
              or max_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[30m]) - (
                tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"} offset 30m <= min_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[30m])
                or min_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[30m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 30m) unless on (job, instance) tokenpace_active_calls offset 30m)
              )
              or max_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[30m])
            )
            - sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              increase(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[30m]) and resets(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[30m]) > 0
              or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[30m]) - (
                tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"} offset 30m <= min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[30m])
                or min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[30m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 30m) unless on (job, instance) tokenpace_active_calls offset 30m)
              )
              or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[30m])
            ),
            "term", "1", "", ""
          )
          or label_replace(
            sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              label_replace(
                sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_perceived_time_to_first_token_seconds_count[30m]) and resets(tokenpace_perceived_time_to_first_token_seconds_count[30m]) > 0
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_count[30m]) - (
                    tokenpace_perceived_time_to_first_token_seconds_count offset 30m <= min_over_time(tokenpace_perceived_time_to_first_token_seconds_count[30m])
                    or min_over_time(tokenpace_perceived_time_to_first_token_seconds_count[30m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 30m) unless on (job, instance) tokenpace_active_calls offset 30m)
                  )
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_count[30m])
                )
                - sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[30m]) and resets(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[30m]) > 0
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[30m]) - (
                    tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"} offset 30m <= min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[30m])
                    or min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[30m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 30m) unless on (job, instance) tokenpace_active_calls offset 30m)
                  )
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[30m])
                ),
                "term", "0", "", ""
              )
              or label_replace(
                sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_unanswered_wait_seconds_count[30m]) and resets(tokenpace_unanswered_wait_seconds_count[30m]) > 0
                  or max_over_time(tokenpace_unanswered_wait_seconds_count[30m]) - (
                    tokenpace_unanswered_wait_seconds_count offset 30m <= min_over_time(tokenpace_unanswered_wait_seconds_count[30m])
                    or min_over_time(tokenpace_unanswered_wait_seconds_count[30m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 30m) unless on (job, instance) tokenpace_active_calls offset 30m)
                  )
                  or max_over_time(tokenpace_unanswered_wait_seconds_count[30m])
                )
                - sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[30m]) and resets(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[30m]) > 0
                  or max_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[30m]) - (
                    tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"} offset 30m <= min_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[30m])
                    or min_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[30m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 30m) unless on (job, instance) tokenpace_active_calls offset 30m)
                  )
                  or max_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[30m])
                ),
                "term", "1", "", ""
              )
            ),
            "term", "2", "", ""
          )
        )
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_total:increase30m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_calls_total[30m]) and resets(tokenpace_calls_total[30m]) > 0
        or max_over_time(tokenpace_calls_total[30m]) - (
          tokenpace_calls_total offset 30m <= min_over_time(tokenpace_calls_total[30m])
          or min_over_time(tokenpace_calls_total[30m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 30m) unless on (job, instance) tokenpace_active_calls offset 30m)
        )
        or max_over_time(tokenpace_calls_total[30m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_missed:increase6h
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        max by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
          label_replace(
            sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              increase(tokenpace_calls_total{tokenpace_outcome="error"}[6h]) and resets(tokenpace_calls_total{tokenpace_outcome="error"}[6h]) > 0
              or max_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[6h]) - (
                tokenpace_calls_total{tokenpace_outcome="error"} offset 6h <= min_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[6h])
                or min_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[6h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 6h) unless on (job, instance) tokenpace_active_calls offset 6h)
              )
              or max_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[6h])
            ),
            "term", "0", "", ""
          )
          or label_replace(
            sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              increase(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[6h]) and resets(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[6h]) > 0
              or max_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[6h]) - (
                tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"} offset 6h <= min_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[6h])
                or min_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[6h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 6h) unless on (job, instance) tokenpace_active_calls offset 6h)
              )
              or max_over_time(tokenpace_calls_total{tokenpace_outcome!="cancelled", tokenpace_withheld!~"not_streamed|unreadable|no_output"}[6h])
            )
            - sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              increase(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[6h]) and resets(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[6h]) > 0
              or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[6h]) - (
                tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"} offset 6h <= min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[6h])
                or min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[6h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 6h) unless on (job, instance) tokenpace_active_calls offset 6h)
              )
              or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[6h])
            ),
            "term", "1", "", ""
          )
          or label_replace(
            sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
              label_replace(
                sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_perceived_time_to_first_token_seconds_count[6h]) and resets(tokenpace_perceived_time_to_first_token_seconds_count[6h]) > 0
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_count[6h]) - (
                    tokenpace_perceived_time_to_first_token_seconds_count offset 6h <= min_over_time(tokenpace_perceived_time_to_first_token_seconds_count[6h])
                    or min_over_time(tokenpace_perceived_time_to_first_token_seconds_count[6h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 6h) unless on (job, instance) tokenpace_active_calls offset 6h)
                  )
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_count[6h])
                )
                - sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[6h]) and resets(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[6h]) > 0
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[6h]) - (
                    tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"} offset 6h <= min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[6h])
                    or min_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[6h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 6h) unless on (job, instance) tokenpace_active_calls offset 6h)
                  )
                  or max_over_time(tokenpace_perceived_time_to_first_token_seconds_bucket{le=~"2([.]0)?"}[6h])
                ),
                "term", "0", "", ""
              )
              or label_replace(
                sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_unanswered_wait_seconds_count[6h]) and resets(tokenpace_unanswered_wait_seconds_count[6h]) > 0
                  or max_over_time(tokenpace_unanswered_wait_seconds_count[6h]) - (
                    tokenpace_unanswered_wait_seconds_count offset 6h <= min_over_time(tokenpace_unanswered_wait_seconds_count[6h])
                    or min_over_time(tokenpace_unanswered_wait_seconds_count[6h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 6h) unless on (job, instance) tokenpace_active_calls offset 6h)
                  )
                  or max_over_time(tokenpace_unanswered_wait_seconds_count[6h])
                )
                - sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
                  increase(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[6h]) and resets(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[6h]) > 0
                  or max_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[6h]) - (
                    tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"} offset 6h <= min_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[6h])
                    or min_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[6h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 6h) unless on (job, instance) tokenpace_active_calls offset 6h)
                  )
                  or max_over_time(tokenpace_unanswered_wait_seconds_bucket{le=~"2([.]0)?"}[6h])
                ),
                "term", "1", "", ""
              )
            ),
            "term", "2", "", ""
          )
        )
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_total:increase6h
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_calls_total[6h]) and resets(tokenpace_calls_total[6h]) > 0
        or max_over_time(tokenpace_calls_total[6h]) - (
          tokenpace_calls_total offset 6h <= min_over_time(tokenpace_calls_total[6h])
          or min_over_time(tokenpace_calls_total[6h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 6h) unless on (job, instance) tokenpace_active_calls offset 6h)
        )
        or max_over_time(tokenpace_calls_total[6h])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - alert: TokenpaceFirstTokenBudgetBurn
    expr: |-
      tokenpace:first_token_missed:increase1h{objective="99% of calls, 2s, 80ms"} / tokenpace:first_token_total:increase1h{objective="99% of calls, 2s, 80ms"} > 0.144
      and tokenpace:first_token_missed:increase5m{objective="99% of calls, 2s, 80ms"} / tokenpace:first_token_total:increase5m{objective="99% of calls, 2s, 80ms"} > 0.144
      and tokenpace:first_token_total:increase1h{objective="99% of calls, 2s, 80ms"} >= 20
      and tokenpace:first_token_missed:increase1h{objective="99% of calls, 2s, 80ms"} >= 3
    for: 2m
    labels:
      severity: critical
      objective: 99% of calls, 2s, 80ms
    annotations:
      summary: '{{ $value | humanizePercentage }} of calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} failed or had no token within 2s in the last 1h'
      description: 'If the provider''s time to first token is up and time per token is flat: queueing, or longer prompts.
        If only the perceived time is up: retries, or the app itself. Failures count too, so look at the errors.'
      runbook_url: docs/alerts.md#tokenpacefirsttokenbudgetburn
  - alert: TokenpaceFirstTokenBudgetBurn
    expr: |-
      tokenpace:first_token_missed:increase6h{objective="99% of calls, 2s, 80ms"} / tokenpace:first_token_total:increase6h{objective="99% of calls, 2s, 80ms"} > 0.06
      and tokenpace:first_token_missed:increase30m{objective="99% of calls, 2s, 80ms"} / tokenpace:first_token_total:increase30m{objective="99% of calls, 2s, 80ms"} > 0.06
      and tokenpace:first_token_total:increase6h{objective="99% of calls, 2s, 80ms"} >= 20
      and tokenpace:first_token_missed:increase6h{objective="99% of calls, 2s, 80ms"} >= 3
    for: 15m
    labels:
      severity: warning
      objective: 99% of calls, 2s, 80ms
    annotations:
      summary: '{{ $value | humanizePercentage }} of calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} failed or had no token within 2s in the last 6h'
      description: 'If the provider''s time to first token is up and time per token is flat: queueing, or longer prompts.
        If only the perceived time is up: retries, or the app itself. Failures count too, so look at the errors.'
      runbook_url: docs/alerts.md#tokenpacefirsttokenbudgetburn
- name: tokenpace-time-per-token
  rules:
  - record: tokenpace:time_per_token_missed:increase5m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_per_output_token_seconds_count[5m]) and resets(tokenpace_time_per_output_token_seconds_count[5m]) > 0
        or max_over_time(tokenpace_time_per_output_token_seconds_count[5m]) - (
          tokenpace_time_per_output_token_seconds_count offset 5m <= min_over_time(tokenpace_time_per_output_token_seconds_count[5m])
          or min_over_time(tokenpace_time_per_output_token_seconds_count[5m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 5m) unless on (job, instance) tokenpace_active_calls offset 5m)
        )
        or max_over_time(tokenpace_time_per_output_token_seconds_count[5m])
      )
      - sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[5m]) and resets(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[5m]) > 0
        or max_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[5m]) - (
          tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"} offset 5m <= min_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[5m])
          or min_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[5m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 5m) unless on (job, instance) tokenpace_active_calls offset 5m)
        )
        or max_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[5m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_total:increase5m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_per_output_token_seconds_count[5m]) and resets(tokenpace_time_per_output_token_seconds_count[5m]) > 0
        or max_over_time(tokenpace_time_per_output_token_seconds_count[5m]) - (
          tokenpace_time_per_output_token_seconds_count offset 5m <= min_over_time(tokenpace_time_per_output_token_seconds_count[5m])
          or min_over_time(tokenpace_time_per_output_token_seconds_count[5m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 5m) unless on (job, instance) tokenpace_active_calls offset 5m)
        )
        or max_over_time(tokenpace_time_per_output_token_seconds_count[5m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_missed:increase1h
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_per_output_token_seconds_count[1h]) and resets(tokenpace_time_per_output_token_seconds_count[1h]) > 0
        or max_over_time(tokenpace_time_per_output_token_seconds_count[1h]) - (
          tokenpace_time_per_output_token_seconds_count offset 1h <= min_over_time(tokenpace_time_per_output_token_seconds_count[1h])
          or min_over_time(tokenpace_time_per_output_token_seconds_count[1h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 1h) unless on (job, instance) tokenpace_active_calls offset 1h)
        )
        or max_over_time(tokenpace_time_per_output_token_seconds_count[1h])
      )
      - sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[1h]) and resets(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[1h]) > 0
        or max_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[1h]) - (
          tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"} offset 1h <= min_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[1h])
          or min_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[1h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 1h) unless on (job, instance) tokenpace_active_calls offset 1h)
        )
        or max_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[1h])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_total:increase1h
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_per_output_token_seconds_count[1h]) and resets(tokenpace_time_per_output_token_seconds_count[1h]) > 0
        or max_over_time(tokenpace_time_per_output_token_seconds_count[1h]) - (
          tokenpace_time_per_output_token_seconds_count offset 1h <= min_over_time(tokenpace_time_per_output_token_seconds_count[1h])
          or min_over_time(tokenpace_time_per_output_token_seconds_count[1h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 1h) unless on (job, instance) tokenpace_active_calls offset 1h)
        )
        or max_over_time(tokenpace_time_per_output_token_seconds_count[1h])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_missed:increase30m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_per_output_token_seconds_count[30m]) and resets(tokenpace_time_per_output_token_seconds_count[30m]) > 0
        or max_over_time(tokenpace_time_per_output_token_seconds_count[30m]) - (
          tokenpace_time_per_output_token_seconds_count offset 30m <= min_over_time(tokenpace_time_per_output_token_seconds_count[30m])
          or min_over_time(tokenpace_time_per_output_token_seconds_count[30m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 30m) unless on (job, instance) tokenpace_active_calls offset 30m)
        )
        or max_over_time(tokenpace_time_per_output_token_seconds_count[30m])
      )
      - sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[30m]) and resets(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[30m]) > 0
        or max_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[30m]) - (
          tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"} offset 30m <= min_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[30m])
          or min_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[30m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 30m) unless on (job, instance) tokenpace_active_calls offset 30m)
        )
        or max_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[30m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_total:increase30m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_per_output_token_seconds_count[30m]) and resets(tokenpace_time_per_output_token_seconds_count[30m]) > 0
        or max_over_time(tokenpace_time_per_output_token_seconds_count[30m]) - (
          tokenpace_time_per_output_token_seconds_count offset 30m <= min_over_time(tokenpace_time_per_output_token_seconds_count[30m])
          or min_over_time(tokenpace_time_per_output_token_seconds_count[30m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 30m) unless on (job, instance) tokenpace_active_calls offset 30m)
        )
        or max_over_time(tokenpace_time_per_output_token_seconds_count[30m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_missed:increase6h
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_per_output_token_seconds_count[6h]) and resets(tokenpace_time_per_output_token_seconds_count[6h]) > 0
        or max_over_time(tokenpace_time_per_output_token_seconds_count[6h]) - (
          tokenpace_time_per_output_token_seconds_count offset 6h <= min_over_time(tokenpace_time_per_output_token_seconds_count[6h])
          or min_over_time(tokenpace_time_per_output_token_seconds_count[6h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 6h) unless on (job, instance) tokenpace_active_calls offset 6h)
        )
        or max_over_time(tokenpace_time_per_output_token_seconds_count[6h])
      )
      - sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[6h]) and resets(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[6h]) > 0
        or max_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[6h]) - (
          tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"} offset 6h <= min_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[6h])
          or min_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[6h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 6h) unless on (job, instance) tokenpace_active_calls offset 6h)
        )
        or max_over_time(tokenpace_time_per_output_token_seconds_bucket{le=~"0.08([.]0)?"}[6h])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_total:increase6h
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_per_output_token_seconds_count[6h]) and resets(tokenpace_time_per_output_token_seconds_count[6h]) > 0
        or max_over_time(tokenpace_time_per_output_token_seconds_count[6h]) - (
          tokenpace_time_per_output_token_seconds_count offset 6h <= min_over_time(tokenpace_time_per_output_token_seconds_count[6h])
          or min_over_time(tokenpace_time_per_output_token_seconds_count[6h]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 6h) unless on (job, instance) tokenpace_active_calls offset 6h)
        )
        or max_over_time(tokenpace_time_per_output_token_seconds_count[6h])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - alert: TokenpaceTimePerTokenBudgetBurn
    expr: |-
      tokenpace:time_per_token_missed:increase1h{objective="99% of calls, 2s, 80ms"} / tokenpace:time_per_token_total:increase1h{objective="99% of calls, 2s, 80ms"} > 0.144
      and tokenpace:time_per_token_missed:increase5m{objective="99% of calls, 2s, 80ms"} / tokenpace:time_per_token_total:increase5m{objective="99% of calls, 2s, 80ms"} > 0.144
      and tokenpace:time_per_token_total:increase1h{objective="99% of calls, 2s, 80ms"} >= 20
      and tokenpace:time_per_token_missed:increase1h{objective="99% of calls, 2s, 80ms"} >= 3
    for: 2m
    labels:
      severity: critical
      objective: 99% of calls, 2s, 80ms
    annotations:
      summary: '{{ $value | humanizePercentage }} of calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} took over 80ms per token in the last 1h'
      description: The provider decodes slowly, most likely in a crowded batch. A slow reader cannot cause this.
      runbook_url: docs/alerts.md#tokenpacetimepertokenbudgetburn
  - alert: TokenpaceTimePerTokenBudgetBurn
    expr: |-
      tokenpace:time_per_token_missed:increase6h{objective="99% of calls, 2s, 80ms"} / tokenpace:time_per_token_total:increase6h{objective="99% of calls, 2s, 80ms"} > 0.06
      and tokenpace:time_per_token_missed:increase30m{objective="99% of calls, 2s, 80ms"} / tokenpace:time_per_token_total:increase30m{objective="99% of calls, 2s, 80ms"} > 0.06
      and tokenpace:time_per_token_total:increase6h{objective="99% of calls, 2s, 80ms"} >= 20
      and tokenpace:time_per_token_missed:increase6h{objective="99% of calls, 2s, 80ms"} >= 3
    for: 15m
    labels:
      severity: warning
      objective: 99% of calls, 2s, 80ms
    annotations:
      summary: '{{ $value | humanizePercentage }} of calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} took over 80ms per token in the last 6h'
      description: The provider decodes slowly, most likely in a crowded batch. A slow reader cannot cause this.
      runbook_url: docs/alerts.md#tokenpacetimepertokenbudgetburn
- name: tokenpace-health
  rules:
  - alert: TokenpaceErrorRate
    expr: |-
      (sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_calls_total{tokenpace_outcome="error"}[10m]) and resets(tokenpace_calls_total{tokenpace_outcome="error"}[10m]) > 0
        or max_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[10m]) - (
          tokenpace_calls_total{tokenpace_outcome="error"} offset 10m <= min_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[10m])
          or min_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[10m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 10m) unless on (job, instance) tokenpace_active_calls offset 10m)
        )
        or max_over_time(tokenpace_calls_total{tokenpace_outcome="error"}[10m])
      ) >= 3)
      / (sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_calls_total[10m]) and resets(tokenpace_calls_total[10m]) > 0
        or max_over_time(tokenpace_calls_total[10m]) - (
          tokenpace_calls_total offset 10m <= min_over_time(tokenpace_calls_total[10m])
          or min_over_time(tokenpace_calls_total[10m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 10m) unless on (job, instance) tokenpace_active_calls offset 10m)
        )
        or max_over_time(tokenpace_calls_total[10m])
      ) >= 20)
      > 0.05
    for: 5m
    labels:
      severity: warning
      objective: 99% of calls, 2s, 80ms
    annotations:
      summary: '{{ $value | humanizePercentage }} of calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} failed in the last 10m'
      description: The SDK's retries did not help. 429 is a quota, 5xx or a broken stream is the provider, and another 4xx
        is the app's request or key.
      runbook_url: docs/alerts.md#tokenpaceerrorrate
  - record: tokenpace:first_token:median15m
    expr: |-
      histogram_quantile(
        0.5,
        sum by (job, gen_ai_provider_name, gen_ai_request_model, le) (
          increase(tokenpace_time_to_first_token_seconds_bucket[15m]) and resets(tokenpace_time_to_first_token_seconds_bucket[15m]) > 0
          or max_over_time(tokenpace_time_to_first_token_seconds_bucket[15m]) - (
            tokenpace_time_to_first_token_seconds_bucket offset 15m <= min_over_time(tokenpace_time_to_first_token_seconds_bucket[15m])
            or min_over_time(tokenpace_time_to_first_token_seconds_bucket[15m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 15m) unless on (job, instance) tokenpace_active_calls offset 15m)
          )
          or max_over_time(tokenpace_time_to_first_token_seconds_bucket[15m])
        )
      )
      and sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_to_first_token_seconds_count[15m]) and resets(tokenpace_time_to_first_token_seconds_count[15m]) > 0
        or max_over_time(tokenpace_time_to_first_token_seconds_count[15m]) - (
          tokenpace_time_to_first_token_seconds_count offset 15m <= min_over_time(tokenpace_time_to_first_token_seconds_count[15m])
          or min_over_time(tokenpace_time_to_first_token_seconds_count[15m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 15m) unless on (job, instance) tokenpace_active_calls offset 15m)
        )
        or max_over_time(tokenpace_time_to_first_token_seconds_count[15m])
      ) >= 20
    labels:
      objective: 99% of calls, 2s, 80ms
  - alert: TokenpaceFirstTokenSlowerThanUsual
    expr: |-
      tokenpace:first_token:median15m{objective="99% of calls, 2s, 80ms"} / quantile_over_time(0.5, tokenpace:first_token:median15m{objective="99% of calls, 2s, 80ms"}[1d:5m] offset 30m) > 2
      and count_over_time(tokenpace:first_token:median15m{objective="99% of calls, 2s, 80ms"}[1d:5m] offset 30m) >= 24
    for: 15m
    labels:
      severity: warning
      objective: 99% of calls, 2s, 80ms
    annotations:
      summary: The median time to first token of {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name }}
        in {{ $labels.job }} is {{ $value | printf "%.1f" }} times that of its last day
      description: 'If time per token is flat: queueing, or longer prompts. If it is up too: an overloaded provider.'
      runbook_url: docs/alerts.md#tokenpacefirsttokenslowerthanusual
  - record: tokenpace:time_per_token:median15m
    expr: |-
      histogram_quantile(
        0.5,
        sum by (job, gen_ai_provider_name, gen_ai_request_model, le) (
          increase(tokenpace_time_per_output_token_seconds_bucket[15m]) and resets(tokenpace_time_per_output_token_seconds_bucket[15m]) > 0
          or max_over_time(tokenpace_time_per_output_token_seconds_bucket[15m]) - (
            tokenpace_time_per_output_token_seconds_bucket offset 15m <= min_over_time(tokenpace_time_per_output_token_seconds_bucket[15m])
            or min_over_time(tokenpace_time_per_output_token_seconds_bucket[15m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 15m) unless on (job, instance) tokenpace_active_calls offset 15m)
          )
          or max_over_time(tokenpace_time_per_output_token_seconds_bucket[15m])
        )
      )
      and sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_time_per_output_token_seconds_count[15m]) and resets(tokenpace_time_per_output_token_seconds_count[15m]) > 0
        or max_over_time(tokenpace_time_per_output_token_seconds_count[15m]) - (
          tokenpace_time_per_output_token_seconds_count offset 15m <= min_over_time(tokenpace_time_per_output_token_seconds_count[15m])
          or min_over_time(tokenpace_time_per_output_token_seconds_count[15m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 15m) unless on (job, instance) tokenpace_active_calls offset 15m)
        )
        or max_over_time(tokenpace_time_per_output_token_seconds_count[15m])
      ) >= 20
    labels:
      objective: 99% of calls, 2s, 80ms
  - alert: TokenpaceTimePerTokenSlowerThanUsual
    expr: |-
      tokenpace:time_per_token:median15m{objective="99% of calls, 2s, 80ms"} / quantile_over_time(0.5, tokenpace:time_per_token:median15m{objective="99% of calls, 2s, 80ms"}[1d:5m] offset 30m) > 1.5
      and count_over_time(tokenpace:time_per_token:median15m{objective="99% of calls, 2s, 80ms"}[1d:5m] offset 30m) >= 24
    for: 15m
    labels:
      severity: warning
      objective: 99% of calls, 2s, 80ms
    annotations:
      summary: The median time per output token of {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name }}
        in {{ $labels.job }} is {{ $value | printf "%.1f" }} times that of its last day
      description: The provider decodes slowly, most likely in a crowded batch. A slow reader cannot cause this.
      runbook_url: docs/alerts.md#tokenpacetimepertokenslowerthanusual
  - alert: TokenpaceCallsStuck
    expr: |-
      sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
        tokenpace_active_calls
      ) > 0
      unless sum by (instance, job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_calls_total[2m]) and resets(tokenpace_calls_total[2m]) > 0
        or max_over_time(tokenpace_calls_total[2m]) - (
          tokenpace_calls_total offset 2m <= min_over_time(tokenpace_calls_total[2m])
          or min_over_time(tokenpace_calls_total[2m]) and on (job, instance) (last_over_time(tokenpace_active_calls[1d] offset 2m) unless on (job, instance) tokenpace_active_calls offset 2m)
        )
        or max_over_time(tokenpace_calls_total[2m])
      ) > 0
    for: 10m
    labels:
      severity: warning
      objective: 99% of calls, 2s, 80ms
    annotations:
      summary: '{{ $value }} calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name }} in {{ $labels.job
        }} are in flight, and none has ended for 10m'
      description: Streams hang with no read timeout, or the app holds them without reading or closing them. No latency figure
        shows a call until it ends.
      runbook_url: docs/alerts.md#tokenpacecallsstuck
