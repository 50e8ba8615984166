# Alert rules for the metrics of bulkheadprom. Add this file to rule_files, and
# adjust the severities to your routing. Every alert keeps the labels of its
# target, so there is one for each replica and bulkhead.
groups:
  - name: bulkhead
    rules:
      - alert: BulkheadSaturated
        # "for" is longer than the window, so that one burst cannot fire it.
        expr: rate(bulkhead_saturated_seconds_total[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Bulkhead {{ $labels.bulkhead }} is at capacity {{ $value | humanizePercentage }} of the time.
          description: If its latency is normal, raise the limit. If the dependency is slow, keep the limit and fix the dependency.

      - alert: BulkheadCriticalRejections
        # Calls that arrive during a shutdown are part of every deployment.
        expr: |
          sum without (reason) (increase(bulkhead_rejections_total{reason!="shutdown"}[5m])) > 0
          and bulkhead_critical == 1
        labels:
          severity: critical
        annotations:
          summary: Critical bulkhead {{ $labels.bulkhead }} is rejecting calls, about {{ $value | printf "%.0f" }} in the last 5 minutes.
          description: The log has a "call rejected" record for each, with its reason.

      - alert: BulkheadCircuitOpen
        # A tripped circuit changes state every few seconds, which scrapes would
        # miss, so it is judged by the calls that it turns away.
        expr: |
          sum without (reason) (rate(bulkhead_rejections_total{reason="circuit_open"}[2m])) > 0
          or sum without (state) (bulkhead_circuit_state{state="forced_open"}) == 1
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: The circuit of bulkhead {{ $labels.bulkhead }} is open.
          description: The log has a "circuit state changed" record with the cause. A forced circuit stays open until ResetCircuit.

      - alert: BulkheadAbandonedBodies
        expr: increase(bulkhead_abandoned_bodies_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Callers of bulkhead {{ $labels.bulkhead }} leave response bodies open.
          description: Each holds a slot until its context ends. Look for a missing resp.Body.Close().
