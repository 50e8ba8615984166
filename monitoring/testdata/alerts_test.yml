rule_files:
  - ../../contrib/bulkheadprom/alerts.yml
  - ../../contrib/bulkheadotel/alerts.yml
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
              summary: A circuit of bulkhead kyc is open.
              description: &circuit The log has a "circuit state changed" record with the cause. A forced circuit stays open until ResetCircuit.
          - exp_labels: { severity: warning, instance: a, bulkhead: forced }
            exp_annotations:
              summary: A circuit of bulkhead forced is open.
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

  - name: failures page soon on a critical bulkhead, and warn later on others
    interval: 1m
    input_series:
      - { series: 'bulkhead_calls_total{bulkhead="payments", outcome="success"}', values: 0+60x10 600+0x19 }
      - { series: 'bulkhead_calls_total{bulkhead="payments", outcome="timeout"}', values: 0+0x10 60+60x19 }
      - { series: 'bulkhead_calls_total{bulkhead="payments", outcome="ignored"}', values: 0+600x30 }
      - { series: 'bulkhead_calls_total{bulkhead="rare", outcome="error"}', values: 0+0x11 1+0x18 }
      - { series: 'bulkhead_calls_total{bulkhead="flaky", outcome="success"}', values: 0+60x30 }
      - { series: 'bulkhead_calls_total{bulkhead="flaky", outcome="error"}', values: 0+6x30 }
      - { series: 'bulkhead_calls_total{bulkhead="unused", outcome="error"}', values: 9+0x30 }
      - { series: 'bulkhead_calls_total{bulkhead="mail", outcome="error"}', values: 0+0x10 4+4x19 }
      - { series: 'bulkhead_critical{bulkhead="payments"}', values: 1+0x30 }
      - { series: 'bulkhead_critical{bulkhead="rare"}', values: 1+0x30 }
      - { series: 'bulkhead_critical{bulkhead="flaky"}', values: 1+0x30 }
      - { series: 'bulkhead_critical{bulkhead="unused"}', values: 1+0x30 }
      - { series: 'bulkhead_critical{bulkhead="mail"}', values: 0+0x30 }
    alert_rule_test:
      - { alertname: BulkheadCriticalFailures, eval_time: 11m }
      - alertname: BulkheadCriticalFailures
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: critical, bulkhead: payments }
            exp_annotations:
              summary: On critical bulkhead payments, 100% of calls fail or time out.
              description: &failures The dependency is down or slower than the timeout. More slots will not help.
      - { alertname: BulkheadFailures, eval_time: 20m }
      - alertname: BulkheadFailures
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, bulkhead: mail }
            exp_annotations:
              summary: On bulkhead mail, 100% of calls fail or time out.
              description: *failures

  - name: slots that stay overdue alert, and a call that ends a little late does not
    interval: 1m
    input_series:
      - { series: 'bulkhead_overdue_calls{bulkhead="kyc"}', values: 0 3+0x9 0+0x5 }
      - { series: 'bulkhead_overdue_calls{bulkhead="late"}', values: 0 0 1 1 0+0x12 }
    alert_rule_test:
      - alertname: BulkheadOverdueCalls
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: warning, bulkhead: kyc }
            exp_annotations:
              summary: Bulkhead kyc has calls that hold a slot past their timeout, 3 now.
              description: Their code ignores its context, or a permit was never released. The dashboard and the log name them.
      - { alertname: BulkheadOverdueCalls, eval_time: 12m }

  - name: lasting rejections of a key or for want of a quota alert, and a burst does not
    interval: 1m
    input_series:
      - { series: 'bulkhead_rejections_total{bulkhead="hooks", reason="key_full"}', values: 0+5x20 }
      - { series: 'bulkhead_rejections_total{bulkhead="burst", reason="key_full"}', values: 0+0x8 900+0x11 }
      - { series: 'bulkhead_rejections_total{bulkhead="bank", reason="full"}', values: 0+5x20 }
      - { series: 'bulkhead_rejections_total{bulkhead="idle", reason="full"}', values: 7+0x20 }
      - { series: 'bulkhead_rejections_total{bulkhead="off", reason="disabled"}', values: 0+5x20 }
      - { series: 'bulkhead_limit{bulkhead="hooks"}', values: 9+0x20 }
      - { series: 'bulkhead_configured_limit{bulkhead="hooks"}', values: 9+0x20 }
      - { series: 'bulkhead_limit{bulkhead="bank"}', values: 0+0x20 }
      - { series: 'bulkhead_configured_limit{bulkhead="bank"}', values: 9+0x20 }
      - { series: 'bulkhead_limit{bulkhead="idle"}', values: 0+0x20 }
      - { series: 'bulkhead_configured_limit{bulkhead="idle"}', values: 9+0x20 }
      - { series: 'bulkhead_limit{bulkhead="off"}', values: 0+0x20 }
      - { series: 'bulkhead_configured_limit{bulkhead="off"}', values: 0+0x20 }
    alert_rule_test:
      - alertname: BulkheadKeyRejections
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, bulkhead: hooks }
            exp_annotations:
              summary: Bulkhead hooks keeps rejecting calls of a key that has used its share.
              description: One tenant or host is slow or busy. If it needs more, raise PerKey.
      - alertname: BulkheadNoQuota
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, bulkhead: bank }
            exp_annotations:
              summary: Bulkhead bank has no share of its fleet's ceiling, and rejects every call.
              description: Check that this replica reaches Redis, and that the total is enough for all replicas.
