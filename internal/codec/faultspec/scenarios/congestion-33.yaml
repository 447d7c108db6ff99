description: loss rises from 5% to 50% on 33% of flows
flows: 33%
for: 30s
steps:
  - {loss: 5%..50%, stages: 4}
