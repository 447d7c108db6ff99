description: one of 20, 10, 5 and then 3 devices loses every packet (5% to 33% of flows)
loss: 100%
for: 30s
steps:
  - flows: 5%
  - flows: 10%
  - flows: 20%
  - flows: 33%
