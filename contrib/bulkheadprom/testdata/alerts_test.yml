rule_files:
  - ../alerts.yml
evaluation_interval: 1m
tests:
  - name: only lasting saturation alerts
    interval: 1m
    input_series:
      - series: bulkhead_saturated_seconds_total{instance="a", bulkhead="kyc"}
        values: 0+30x20 600+0x20
      - series: bulkhead_saturated_seconds_total{instance="a", bulkhead="busy"}
        values: 0+5x40
      - series: bulkhead_saturated_seconds_total{instance="a", bulkhead="burst"}
        values: 0+0x9 60 120+0x29
    alert_rule_test:
      - { alertname: BulkheadSaturated, eval_time: 9m }
      - alertname: BulkheadSaturated
        eval_time: 14m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, bulkhead: kyc }
            exp_annotations:
              summary: Bulkhead kyc is at capacity 50% of the time.
              description: If its latency is normal, raise the limit. If the dependency is slow, keep the limit and fix the dependency.
      - { alertname: BulkheadSaturated, eval_time: 26m }

  - name: rejections alert only on a critical bulkhead that is not shutting down
    interval: 1m
    input_series:
      - series: bulkhead_rejections_total{instance="a", bulkhead="payments", reason="full"}
        values: 0+0x9 1+0x10
      - series: bulkhead_rejections_total{instance="b", bulkhead="payments", reason="shutdown"}
        values: 0+9x20
      - series: bulkhead_rejections_total{instance="c", bulkhead="payments", reason="full"} # a restart
        values: 7+0x9 0+0x10
      - series: bulkhead_rejections_total{instance="a", bulkhead="mail", reason="full"}
        values: 0+9x20
      - { series: 'bulkhead_critical{instance="a", bulkhead="payments"}', values: 1+0x20 }
      - { series: 'bulkhead_critical{instance="b", bulkhead="payments"}', values: 1+0x20 }
      - { series: 'bulkhead_critical{instance="c", bulkhead="payments"}', values: 1+0x20 }
      - { series: 'bulkhead_critical{instance="a", bulkhead="mail"}', values: 0+0x20 }
    alert_rule_test:
      - { alertname: BulkheadCriticalRejections, eval_time: 9m }
      - alertname: BulkheadCriticalRejections
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, bulkhead: payments }
            exp_annotations:
              summary: Critical bulkhead payments is rejecting calls, about 1 in the last 5 minutes.
              description: The log has a "call rejected" record for each, with its reason.
      - { alertname: BulkheadCriticalRejections, eval_time: 16m }

  - name: a circuit alerts when it keeps rejecting or is forced, and not for one trip
    interval: 30s
    input_series:
      - series: bulkhead_rejections_total{instance="a", bulkhead="kyc", reason="circuit_open"}
        values: 0+40x20 800+0x20
      - series: bulkhead_circuit_state{instance="a", bulkhead="kyc", state="forced_open"}
        values: 0+0x40
      - series: bulkhead_circuit_state{instance="a", bulkhead="forced", state="forced_open"}
        values: 1+0x20 0+0x19
      - series: bulkhead_rejections_total{instance="a", bulkhead="once", reason="circuit_open"}
        values: 0+0x8 40+0x31
      - series: bulkhead_rejections_total{instance="a", bulkhead="full", reason="full"}
        values: 0+40x40
      - series: bulkhead_circuit_state{instance="a", bulkhead="idle", state="half_open"}
        values: 1+0x40
    alert_rule_test:
      - { alertname: BulkheadCircuitOpen, eval_time: 2m }
      - alertname: BulkheadCircuitOpen
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, bulkhead: kyc }
            exp_annotations:
              summary: The circuit of bulkhead kyc is open.
              description: &circuit The log has a "circuit state changed" record with the cause. A forced circuit stays open until ResetCircuit.
          - exp_labels: { severity: warning, instance: a, bulkhead: forced }
            exp_annotations:
              summary: The circuit of bulkhead forced is open.
              description: *circuit
      - { alertname: BulkheadCircuitOpen, eval_time: 14m }

  - name: a new abandoned body alerts, and old ones do not
    interval: 1m
    input_series:
      - series: bulkhead_abandoned_bodies_total{instance="a", bulkhead="kyc"}
        values: 0+0x4 1+0x25
      - series: bulkhead_abandoned_bodies_total{instance="a", bulkhead="fixed"}
        values: 12+0x30
    alert_rule_test:
      - { alertname: BulkheadAbandonedBodies, eval_time: 4m }
      - alertname: BulkheadAbandonedBodies
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, bulkhead: kyc }
            exp_annotations:
              summary: Callers of bulkhead kyc leave response bodies open.
              description: Each holds a slot until its context ends. Look for a missing resp.Body.Close().
      - { alertname: BulkheadAbandonedBodies, eval_time: 21m }
