description: open TCP connections carry on, and new ones fail
for: 30s
steps:
  - refuse-new: true
