# Every field of the first version of the format. Later versions must load this
# file to the same effect, so never edit it: add another.
all:
  dry_run: true
  max_wait: 20ms
bulkheads:
  kyc: &kyc {limit: 30, timeout: 10s, max_wait: 50ms, dry_run: false}
  fraud:
    <<: *kyc
    limit: 5
    adaptive: true
    breaker: true
  payment:
    limit: ${PAYMENT_LIMIT}
    ceiling: 100
    max_queue: 8
    critical: true
    reserved: 2
    per_key: 4
    adaptive: {floor: 3}
    breaker:
      window: 1m30s
      failure_threshold: 0.25
      min_calls: 7
      saturation_threshold: 0.75
      slow_call: 1.5s
      cooldown: 10s
  outbound/api.example.com:8443: {timeout: none, idle_timeout: 30s, breaker: false}
  email: {disabled: true}
