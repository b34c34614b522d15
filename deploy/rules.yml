# Printed by `tokenpace alerts` for the objective: 99% of calls, 2s, 80ms. Run it again to change them.
# They read native histograms, and need Prometheus 3.16 or newer with --enable-feature=created-timestamp-zero-ingestion.
# `anchored` makes increase() a plain subtraction, and `</ 2` keeps the samples of a histogram that are at most 2.
groups:
- name: tokenpace-first-token
  rules:
  - record: tokenpace:first_token_total:increase2m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome!="interrupted"}[2m] anchored))
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_missed:increase2m
    expr: |-
      tokenpace:first_token_total:increase2m{objective="99% of calls, 2s, 80ms"}
      - ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome!~"error|interrupted"}[2m] anchored) </ 2)
        or 0 * count_over_time(tokenpace_stream_wait_seconds[2m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_given_up:increase2m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome="cancelled"}[2m] anchored) </ 2)
        or 0 * count_over_time(tokenpace_stream_wait_seconds[2m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_unserved:increase2m
    expr: |-
      tokenpace:first_token_missed:increase2m{objective="99% of calls, 2s, 80ms"}
      + tokenpace:first_token_given_up:increase2m{objective="99% of calls, 2s, 80ms"}
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_total:increase5m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome!="interrupted"}[5m] anchored))
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_missed:increase5m
    expr: |-
      tokenpace:first_token_total:increase5m{objective="99% of calls, 2s, 80ms"}
      - ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome!~"error|interrupted"}[5m] anchored) </ 2)
        or 0 * count_over_time(tokenpace_stream_wait_seconds[5m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_judged:increase5m
    expr: |-
      tokenpace:first_token_missed:increase5m{objective="99% of calls, 2s, 80ms"}
      + ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome="token"}[5m] anchored) </ 2)
        or 0 * count_over_time(tokenpace_stream_wait_seconds[5m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_given_up:increase5m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome="cancelled"}[5m] anchored) </ 2)
        or 0 * count_over_time(tokenpace_stream_wait_seconds[5m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_unserved:increase5m
    expr: |-
      tokenpace:first_token_missed:increase5m{objective="99% of calls, 2s, 80ms"}
      + tokenpace:first_token_given_up:increase5m{objective="99% of calls, 2s, 80ms"}
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_total:increase30m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome!="interrupted"}[30m] anchored))
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_missed:increase30m
    expr: |-
      tokenpace:first_token_total:increase30m{objective="99% of calls, 2s, 80ms"}
      - ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome!~"error|interrupted"}[30m] anchored) </ 2)
        or 0 * count_over_time(tokenpace_stream_wait_seconds[30m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_judged:increase30m
    expr: |-
      tokenpace:first_token_missed:increase30m{objective="99% of calls, 2s, 80ms"}
      + ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome="token"}[30m] anchored) </ 2)
        or 0 * count_over_time(tokenpace_stream_wait_seconds[30m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_given_up:increase30m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome="cancelled"}[30m] anchored) </ 2)
        or 0 * count_over_time(tokenpace_stream_wait_seconds[30m])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_total:increase1h
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome!="interrupted"}[1h] anchored))
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_missed:increase1h
    expr: |-
      tokenpace:first_token_total:increase1h{objective="99% of calls, 2s, 80ms"}
      - ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome!~"error|interrupted"}[1h] anchored) </ 2)
        or 0 * count_over_time(tokenpace_stream_wait_seconds[1h])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_judged:increase1h
    expr: |-
      tokenpace:first_token_missed:increase1h{objective="99% of calls, 2s, 80ms"}
      + ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome="token"}[1h] anchored) </ 2)
        or 0 * count_over_time(tokenpace_stream_wait_seconds[1h])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_total:increase6h
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome!="interrupted"}[6h] anchored))
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_missed:increase6h
    expr: |-
      tokenpace:first_token_total:increase6h{objective="99% of calls, 2s, 80ms"}
      - ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome!~"error|interrupted"}[6h] anchored) </ 2)
        or 0 * count_over_time(tokenpace_stream_wait_seconds[6h])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_judged:increase6h
    expr: |-
      tokenpace:first_token_missed:increase6h{objective="99% of calls, 2s, 80ms"}
      + ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome="token"}[6h] anchored) </ 2)
        or 0 * count_over_time(tokenpace_stream_wait_seconds[6h])
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_phase_seconds:increase5m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model, tokenpace_phase) (
        increase(tokenpace_time_seconds_total{tokenpace_phase=~"overhead|retry|connect|first_token"}[5m] anchored)
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_ended:increase5m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_calls_total[5m] anchored)
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_phase_seconds:mean5m
    expr: |-
      tokenpace:first_token_phase_seconds:increase5m{objective="99% of calls, 2s, 80ms"}
      / ignoring (tokenpace_phase) group_left () (tokenpace:first_token_ended:increase5m{objective="99% of calls, 2s, 80ms"} > 0)
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_phase_seconds:growth5m
    expr: |-
      tokenpace:first_token_phase_seconds:mean5m{objective="99% of calls, 2s, 80ms"}
      - sum_over_time(tokenpace:first_token_phase_seconds:increase5m{objective="99% of calls, 2s, 80ms"}[1d])
      / ignoring (tokenpace_phase) group_left () sum_over_time(tokenpace:first_token_ended:increase5m{objective="99% of calls, 2s, 80ms"}[1d]) > 0.1
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_cause:growth5m
    expr: topk without (tokenpace_phase) (1, tokenpace:first_token_phase_seconds:growth5m{objective="99% of calls, 2s, 80ms"})
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_cause:mean5m
    expr: topk without (tokenpace_phase) (1, tokenpace:first_token_phase_seconds:mean5m{objective="99% of calls, 2s, 80ms"})
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:first_token_failed:share5m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_stream_wait_seconds{tokenpace_wait_outcome="error"}[5m] anchored))
      )
      / ignoring (objective) tokenpace:first_token_missed:increase5m{objective="99% of calls, 2s, 80ms"}
    labels:
      objective: 99% of calls, 2s, 80ms
  - alert: TokenpaceFirstTokenBudgetBurn
    expr: |-
      tokenpace:first_token_missed:increase1h{objective="99% of calls, 2s, 80ms"} / tokenpace:first_token_judged:increase1h{objective="99% of calls, 2s, 80ms"} > 0.144
      and tokenpace:first_token_missed:increase5m{objective="99% of calls, 2s, 80ms"} / tokenpace:first_token_judged:increase5m{objective="99% of calls, 2s, 80ms"} > 0.144
      and tokenpace:first_token_judged:increase1h{objective="99% of calls, 2s, 80ms"} >= 20
      and tokenpace:first_token_missed:increase1h{objective="99% of calls, 2s, 80ms"} >= 3
    for: 2m
    labels:
      severity: critical
      objective: 99% of calls, 2s, 80ms
      tokenpace_limit: first_token
    annotations:
      summary: In the last 1h, {{ $value | humanizePercentage }} of calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} waited over 2s for a first token, or failed before one
      description: |-
        {{- $group := printf "objective=%q, job=%q, gen_ai_provider_name=%q, gen_ai_request_model=%q" "99% of calls, 2s, 80ms" $labels.job $labels.gen_ai_provider_name $labels.gen_ai_request_model -}}
        {{ if query (printf "tokenpace:first_token_failed:share5m{%s} > 0.5" $group) }}Most of the misses are failures: split tokenpace_calls_total by error_type. {{ end -}}
        {{ $cause := query (printf "tokenpace:first_token_cause:growth5m{%s}" $group) -}}
        {{ if $cause }}The phase that grew most is
        {{- else }}{{ $cause = query (printf "tokenpace:first_token_cause:mean5m{%s}" $group) }}No phase has grown.
        {{- if $cause }} The longest is{{ end }}
        {{- end }}
        {{- range $cause }}{{ $phase := label "tokenpace_phase" . }}
        {{- if eq $phase "overhead" }} the app's overhead. Look for a full connection pool or a busy process.{{ end }}
        {{- if eq $phase "retry" }} retries. Split tokenpace_retries_total by error_type. For 429, raise the quota. For timeouts, look for a blocked event loop too. Otherwise fail over sooner.{{ end }}
        {{- if eq $phase "connect" }} connecting. Share one client between calls, and check the network.{{ end }}
        {{- if eq $phase "first_token" }} the provider's first token. Move traffic, or undo a change that made prompts longer.{{ end }}
        {{- end }}
  - alert: TokenpaceFirstTokenBudgetBurn
    expr: |-
      tokenpace:first_token_missed:increase6h{objective="99% of calls, 2s, 80ms"} / tokenpace:first_token_judged:increase6h{objective="99% of calls, 2s, 80ms"} > 0.06
      and tokenpace:first_token_missed:increase30m{objective="99% of calls, 2s, 80ms"} / tokenpace:first_token_judged:increase30m{objective="99% of calls, 2s, 80ms"} > 0.06
      and tokenpace:first_token_judged:increase6h{objective="99% of calls, 2s, 80ms"} >= 20
      and tokenpace:first_token_missed:increase6h{objective="99% of calls, 2s, 80ms"} >= 3
    for: 15m
    labels:
      severity: warning
      objective: 99% of calls, 2s, 80ms
      tokenpace_limit: first_token
    annotations:
      summary: In the last 6h, {{ $value | humanizePercentage }} of calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} waited over 2s for a first token, or failed before one
      description: |-
        {{- $group := printf "objective=%q, job=%q, gen_ai_provider_name=%q, gen_ai_request_model=%q" "99% of calls, 2s, 80ms" $labels.job $labels.gen_ai_provider_name $labels.gen_ai_request_model -}}
        {{ if query (printf "tokenpace:first_token_failed:share5m{%s} > 0.5" $group) }}Most of the misses are failures: split tokenpace_calls_total by error_type. {{ end -}}
        {{ $cause := query (printf "tokenpace:first_token_cause:growth5m{%s}" $group) -}}
        {{ if $cause }}The phase that grew most is
        {{- else }}{{ $cause = query (printf "tokenpace:first_token_cause:mean5m{%s}" $group) }}No phase has grown.
        {{- if $cause }} The longest is{{ end }}
        {{- end }}
        {{- range $cause }}{{ $phase := label "tokenpace_phase" . }}
        {{- if eq $phase "overhead" }} the app's overhead. Look for a full connection pool or a busy process.{{ end }}
        {{- if eq $phase "retry" }} retries. Split tokenpace_retries_total by error_type. For 429, raise the quota. For timeouts, look for a blocked event loop too. Otherwise fail over sooner.{{ end }}
        {{- if eq $phase "connect" }} connecting. Share one client between calls, and check the network.{{ end }}
        {{- if eq $phase "first_token" }} the provider's first token. Move traffic, or undo a change that made prompts longer.{{ end }}
        {{- end }}
  - alert: TokenpaceNotServed
    expr: |-
      (
        tokenpace:first_token_unserved:increase2m{objective="99% of calls, 2s, 80ms"} / tokenpace:first_token_total:increase2m{objective="99% of calls, 2s, 80ms"} >= 0.9
        or tokenpace:first_token_unserved:increase5m{objective="99% of calls, 2s, 80ms"} / tokenpace:first_token_total:increase5m{objective="99% of calls, 2s, 80ms"} >= 0.9
      )
      and tokenpace:first_token_total:increase5m{objective="99% of calls, 2s, 80ms"} >= 20
      and tokenpace:first_token_unserved:increase5m{objective="99% of calls, 2s, 80ms"} >= 10
    for: 1m
    labels:
      severity: critical
      objective: 99% of calls, 2s, 80ms
      tokenpace_limit: first_token
    annotations:
      summary: '{{ $value | humanizePercentage }} of the latest calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} were given up, waited over 2s for a first token, or failed before one'
      description: |-
        {{- $group := printf "objective=%q, job=%q, gen_ai_provider_name=%q, gen_ai_request_model=%q" "99% of calls, 2s, 80ms" $labels.job $labels.gen_ai_provider_name $labels.gen_ai_request_model -}}
        {{ if query (printf "tokenpace:first_token_failed:share5m{%s} > 0.5" $group) }}Most of the misses are failures: split tokenpace_calls_total by error_type. {{ end -}}
        {{ $cause := query (printf "tokenpace:first_token_cause:growth5m{%s}" $group) -}}
        {{ if $cause }}The phase that grew most is
        {{- else }}{{ $cause = query (printf "tokenpace:first_token_cause:mean5m{%s}" $group) }}No phase has grown.
        {{- if $cause }} The longest is{{ end }}
        {{- end }}
        {{- range $cause }}{{ $phase := label "tokenpace_phase" . }}
        {{- if eq $phase "overhead" }} the app's overhead. Look for a full connection pool or a busy process.{{ end }}
        {{- if eq $phase "retry" }} retries. Split tokenpace_retries_total by error_type. For 429, raise the quota. For timeouts, look for a blocked event loop too. Otherwise fail over sooner.{{ end }}
        {{- if eq $phase "connect" }} connecting. Share one client between calls, and check the network.{{ end }}
        {{- if eq $phase "first_token" }} the provider's first token. Move traffic, or undo a change that made prompts longer.{{ end }}
        {{- end }}
  - alert: TokenpaceGivenUp
    expr: |-
      (tokenpace:first_token_given_up:increase5m{objective="99% of calls, 2s, 80ms"} >= 3)
      / (tokenpace:first_token_total:increase5m{objective="99% of calls, 2s, 80ms"} >= 20) > 0.1
      or (tokenpace:first_token_given_up:increase30m{objective="99% of calls, 2s, 80ms"} >= 3)
      / (tokenpace:first_token_total:increase30m{objective="99% of calls, 2s, 80ms"} >= 20) > 0.1
    for: 5m
    labels:
      severity: warning
      objective: 99% of calls, 2s, 80ms
      tokenpace_limit: first_token
    annotations:
      summary: '{{ $value | humanizePercentage }} of the latest calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} were given up with no answer, before the limit of 2s'
      description: |-
        {{- $group := printf "objective=%q, job=%q, gen_ai_provider_name=%q, gen_ai_request_model=%q" "99% of calls, 2s, 80ms" $labels.job $labels.gen_ai_provider_name $labels.gen_ai_request_model -}}
        {{ if query (printf "tokenpace:first_token_failed:share5m{%s} > 0.5" $group) }}Most of the misses are failures: split tokenpace_calls_total by error_type. {{ end -}}
        {{ $cause := query (printf "tokenpace:first_token_cause:growth5m{%s}" $group) -}}
        {{ if $cause }}The phase that grew most is
        {{- else }}{{ $cause = query (printf "tokenpace:first_token_cause:mean5m{%s}" $group) }}No phase has grown.
        {{- if $cause }} The longest is{{ end }}
        {{- end }}
        {{- range $cause }}{{ $phase := label "tokenpace_phase" . }}
        {{- if eq $phase "overhead" }} the app's overhead. Look for a full connection pool or a busy process.{{ end }}
        {{- if eq $phase "retry" }} retries. Split tokenpace_retries_total by error_type. For 429, raise the quota. For timeouts, look for a blocked event loop too. Otherwise fail over sooner.{{ end }}
        {{- if eq $phase "connect" }} connecting. Share one client between calls, and check the network.{{ end }}
        {{- if eq $phase "first_token" }} the provider's first token. Move traffic, or undo a change that made prompts longer.{{ end }}
        {{- end }}
- name: tokenpace-time-per-token
  rules:
  - record: tokenpace:time_per_token_total:increase2m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_time_per_output_token_seconds[2m] anchored))
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_missed:increase2m
    expr: |-
      tokenpace:time_per_token_total:increase2m{objective="99% of calls, 2s, 80ms"}
      - ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_time_per_output_token_seconds[2m] anchored) </ 0.08)
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_total:increase5m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_time_per_output_token_seconds[5m] anchored))
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_missed:increase5m
    expr: |-
      tokenpace:time_per_token_total:increase5m{objective="99% of calls, 2s, 80ms"}
      - ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_time_per_output_token_seconds[5m] anchored) </ 0.08)
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_total:increase30m
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_time_per_output_token_seconds[30m] anchored))
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_missed:increase30m
    expr: |-
      tokenpace:time_per_token_total:increase30m{objective="99% of calls, 2s, 80ms"}
      - ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_time_per_output_token_seconds[30m] anchored) </ 0.08)
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_total:increase1h
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_time_per_output_token_seconds[1h] anchored))
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_missed:increase1h
    expr: |-
      tokenpace:time_per_token_total:increase1h{objective="99% of calls, 2s, 80ms"}
      - ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_time_per_output_token_seconds[1h] anchored) </ 0.08)
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_total:increase6h
    expr: |-
      sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_time_per_output_token_seconds[6h] anchored))
      )
    labels:
      objective: 99% of calls, 2s, 80ms
  - record: tokenpace:time_per_token_missed:increase6h
    expr: |-
      tokenpace:time_per_token_total:increase6h{objective="99% of calls, 2s, 80ms"}
      - ignoring (objective) sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_time_per_output_token_seconds[6h] anchored) </ 0.08)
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
      tokenpace_limit: time_per_token
    annotations:
      summary: In the last 1h, {{ $value | humanizePercentage }} of calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} took over 80ms per token
      description: The slow phase is generation, most likely in a crowded batch. A slow reader cannot cause this. On your
        own server, cap the batch size or add replicas. On a hosted one, move traffic.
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
      tokenpace_limit: time_per_token
    annotations:
      summary: In the last 6h, {{ $value | humanizePercentage }} of calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} took over 80ms per token
      description: The slow phase is generation, most likely in a crowded batch. A slow reader cannot cause this. On your
        own server, cap the batch size or add replicas. On a hosted one, move traffic.
  - alert: TokenpaceNotServed
    expr: |-
      (
        tokenpace:time_per_token_missed:increase2m{objective="99% of calls, 2s, 80ms"} / tokenpace:time_per_token_total:increase2m{objective="99% of calls, 2s, 80ms"} >= 0.9
        or tokenpace:time_per_token_missed:increase5m{objective="99% of calls, 2s, 80ms"} / tokenpace:time_per_token_total:increase5m{objective="99% of calls, 2s, 80ms"} >= 0.9
      )
      and tokenpace:time_per_token_total:increase5m{objective="99% of calls, 2s, 80ms"} >= 20
      and tokenpace:time_per_token_missed:increase5m{objective="99% of calls, 2s, 80ms"} >= 10
    for: 1m
    labels:
      severity: critical
      objective: 99% of calls, 2s, 80ms
      tokenpace_limit: time_per_token
    annotations:
      summary: '{{ $value | humanizePercentage }} of the latest calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} took over 80ms per token'
      description: The slow phase is generation, most likely in a crowded batch. A slow reader cannot cause this. On your
        own server, cap the batch size or add replicas. On a hosted one, move traffic.
- name: tokenpace-health
  rules:
  - alert: TokenpaceErrorRate
    expr: |-
      (sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_calls_total{tokenpace_outcome="error"}[10m] anchored)
      ) >= 3)
      / (sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_calls_total[10m] anchored)
      ) >= 20)
      > 0.05
    for: 5m
    labels:
      severity: warning
      objective: 99% of calls, 2s, 80ms
    annotations:
      summary: In the last 10m, {{ $value | humanizePercentage }} of calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} failed
      description: The SDK's retries did not help. Split tokenpace_calls_total by error_type. For 429, raise the quota or
        shed load. For 5xx or a broken stream, fail over. For another 4xx, check the last deploy's key and requests.
  - record: tokenpace:first_token:median15m
    expr: |-
      histogram_quantile(
        0.5,
        sum by (job, gen_ai_provider_name, gen_ai_request_model) (
          increase(tokenpace_time_to_first_token_seconds[15m] anchored)
        )
      )
      and sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_time_to_first_token_seconds[15m] anchored))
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
      summary: The median time to first token of calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} is {{ $value | printf "%.1f" }} times that of the last day
      description: 'If input tokens are up or cached ones down, undo the last change to prompts. Otherwise the provider queues:
        move traffic or lower concurrency.'
  - record: tokenpace:time_per_token:median15m
    expr: |-
      histogram_quantile(
        0.5,
        sum by (job, gen_ai_provider_name, gen_ai_request_model) (
          increase(tokenpace_time_per_output_token_seconds[15m] anchored)
        )
      )
      and sum by (job, gen_ai_provider_name, gen_ai_request_model) (
        histogram_count(increase(tokenpace_time_per_output_token_seconds[15m] anchored))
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
      summary: The median time per output token of calls to {{ $labels.gen_ai_request_model }} at {{ $labels.gen_ai_provider_name
        }} in {{ $labels.job }} is {{ $value | printf "%.1f" }} times that of the last day
      description: The slow phase is generation, most likely in a crowded batch. A slow reader cannot cause this. On your
        own server, cap the batch size or add replicas. On a hosted one, move traffic.
  - alert: TokenpaceCallsStuck
    expr: |-
      sum by (job, instance, gen_ai_provider_name, gen_ai_request_model) (
        tokenpace_active_calls
      ) > 0
      unless sum by (job, instance, gen_ai_provider_name, gen_ai_request_model) (
        increase(tokenpace_calls_total[2m] anchored)
      ) > 0
    for: 10m
    labels:
      severity: warning
      objective: 99% of calls, 2s, 80ms
    annotations:
      summary: '{{ $value }} calls to {{ $labels.gen_ai_request_model }} in {{ $labels.job }} are in flight on {{ $labels.instance
        }}, and none has ended for 10m'
      description: No latency figure shows a call until it ends. Restart the process, set a read timeout on the client, and
        check that the app reads or closes every stream.
