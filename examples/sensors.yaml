# Readings are parsed, a fifth of them go through a slow model, and alerts are stored.
name: sensors
operators:
  readings: {pin: gateway, record_size: 400 B}
  parse: {inputs: [readings], replicas: [1, 8], capacity: 4000 records/s, selectivity: 0.5}
  detect:
    inputs: [{from: parse, fraction: 0.2}]
    replicas: [1, 12]
    capacity: 400 records/s
    startup: 3 s
  store: {inputs: [detect], capacity: 2500 records/s, pin: cloud}
