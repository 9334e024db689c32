# A plant and a depot, each with a router, and a data centre. The plant's two lines are thin.
nodes:
  plant-1: {slots: 2}
  plant-2: {slots: 1}
  plant-router: {slots: 0}
  depot-1: {slots: 2}
  depot-router: {slots: 0}
  centre: {slots: 8}
links:
  - {between: [plant-1, plant-router], bandwidth: 1 Gbit/s}
  - {between: [plant-2, plant-router], bandwidth: 1 Gbit/s}
  - {between: [depot-1, depot-router], bandwidth: 1 Gbit/s}
  - {between: [plant-router, depot-router], bandwidth: 30 Mbit/s, latency: 5 ms}
  - {between: [plant-router, centre], bandwidth: 25 Mbit/s, latency: 25 ms}
  - {between: [depot-router, centre], bandwidth: 100 Mbit/s, latency: 20 ms}
