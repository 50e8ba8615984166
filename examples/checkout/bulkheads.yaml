# yaml-language-server: $schema=../../contrib/bulkheadconfig/schema.json
#
# Edit this while the service runs. What it leaves out is as service.go has it.
bulkheads:
  merchants: {limit: 10, timeout: 2s}
  kyc: {limit: 10, timeout: 10s}
  payment: {limit: 20, timeout: 3s, breaker: {cooldown: 5s}}
  stock: {limit: 20, timeout: 2s}
  shipping: {limit: 10, timeout: 5s}
  email: {limit: 30, timeout: 2s, disabled: false}
