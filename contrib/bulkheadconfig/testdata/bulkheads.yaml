bulkheads:
  kyc: {limit: 30, timeout: 10s}
