hosts:
  pc: {at: "gw:lan", ip: 10.0.1.10/24}
  web: {at: "gw:dmz", ip: 10.0.2.10/24}
