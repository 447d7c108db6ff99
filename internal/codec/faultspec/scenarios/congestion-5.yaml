description: loss rises from 5% to 50% on 5% of flows
flows: 5%
for: 30s
steps:
  - {loss: 5%..50%, stages: 4}
