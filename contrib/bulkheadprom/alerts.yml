# Alert rules for bulkheads. Add this file to rule_files, and adjust the severities
# to your routing. Every alert keeps the labels of its target, so there is one for
# each replica and bulkhead. docs/runbook.md says what to do about each.
#
# contrib/bulkheadprom and contrib/bulkheadotel each have these rules, in the names
# of their own metrics. A rule sees only its own kind, so you can load both files.
groups:
  - name: bulkhead
    rules:
      - alert: BulkheadSaturated
        # "for" is longer than the window, so that one burst cannot fire it.
        expr: rate(bulkhead_saturated_seconds_total{bulkhead!=""}[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Bulkhead {{ $labels.bulkhead }} is at capacity {{ $value | humanizePercentage }} of the time.
          description: If its latency is normal, raise the limit. If the dependency is slow, keep the limit and fix the dependency.

      - alert: BulkheadCriticalRejections
        # Calls that arrive during a shutdown are part of every deployment.
        expr: |
          sum without (reason) (increase(bulkhead_rejections_total{bulkhead!="", reason!="shutdown"}[5m])) > 0
          and bulkhead_critical == 1
        labels:
          severity: critical
        annotations:
          summary: Critical bulkhead {{ $labels.bulkhead }} is rejecting calls, about {{ $value | printf "%.0f" }} in the last 5 minutes.
          description: The log has a "call rejected" record for each, with its reason.

      - alert: BulkheadCriticalFailures
        # The last line keeps one failure of a rare call from waking anyone. It
        # asks for over 1.5 because increase() extrapolates.
        expr: |
          sum without (outcome) (rate(bulkhead_calls_total{bulkhead!="", outcome=~"error|timeout|panic"}[3m]))
            / sum without (outcome) (rate(bulkhead_calls_total{outcome!="ignored"}[3m])) >= 0.5
          and bulkhead_critical == 1
          and sum without (outcome) (increase(bulkhead_calls_total{outcome=~"error|timeout|panic"}[10m])) > 1.5
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: On critical bulkhead {{ $labels.bulkhead }}, {{ $value | humanizePercentage }} of calls fail or time out.
          description: The dependency is down or slower than the timeout. More slots will not help.

      - alert: BulkheadFailures
        expr: |
          sum without (outcome) (rate(bulkhead_calls_total{bulkhead!="", outcome=~"error|timeout|panic"}[5m]))
            / sum without (outcome) (rate(bulkhead_calls_total{outcome!="ignored"}[5m])) >= 0.5
          and bulkhead_critical == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: On bulkhead {{ $labels.bulkhead }}, {{ $value | humanizePercentage }} of calls fail or time out.
          description: The dependency is down or slower than the timeout. More slots will not help.

      - alert: BulkheadOverdueCalls
        expr: bulkhead_overdue_calls{bulkhead!=""} > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: Bulkhead {{ $labels.bulkhead }} has calls that hold a slot past their timeout, {{ $value }} now.
          description: Their code ignores its context, or a permit was never released. The dashboard and the log name them.

      - alert: BulkheadKeyRejections
        expr: sum without (reason) (rate(bulkhead_rejections_total{bulkhead!="", reason="key_full"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Bulkhead {{ $labels.bulkhead }} keeps rejecting calls of a key that has used its share.
          description: One tenant or host is slow or busy. If it needs more, raise PerKey.

      - alert: BulkheadNoQuota
        expr: |
          sum without (reason) (rate(bulkhead_rejections_total{bulkhead!=""}[2m])) > 0
          and bulkhead_limit == 0 and bulkhead_configured_limit > 0
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: Bulkhead {{ $labels.bulkhead }} has no share of its fleet's ceiling, and rejects every call.
          description: Check that this replica reaches Redis, and that the total is enough for all replicas.

      - alert: BulkheadCircuitOpen
        # A tripped circuit changes state every few seconds, which scrapes would
        # miss, so it is judged by the calls that it turns away.
        expr: |
          sum without (reason) (rate(bulkhead_rejections_total{bulkhead!="", reason="circuit_open"}[2m])) > 0
          or sum without (state) (bulkhead_circuit_state{bulkhead!="", state="forced_open"}) == 1
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: A circuit of bulkhead {{ $labels.bulkhead }} is open.
          description: The log has a "circuit state changed" record with the cause. A forced circuit stays open until ResetCircuit.

      - alert: BulkheadAbandonedBodies
        expr: increase(bulkhead_abandoned_bodies_total{bulkhead!=""}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Callers of bulkhead {{ $labels.bulkhead }} leave response bodies open.
          description: Each holds a slot until its context ends. Look for a missing resp.Body.Close().
