# A site with a gateway and three small machines, and a server far away. Every pair has its own link.
nodes:
  gateway: {slots: 2}
  edge-1: {slots: 4}
  edge-2: {slots: 4}
  edge-3: {slots: 3}
  cloud: {slots: 6}
links:
  - {between: [gateway, edge-1], bandwidth: 80 Mbit/s}
  - {between: [gateway, edge-2], bandwidth: 45 Mbit/s}
  - {between: [gateway, edge-3], bandwidth: 20 Mbit/s}
  - {between: [gateway, cloud], bandwidth: 10 Mbit/s}
  - {between: [edge-1, edge-2], bandwidth: 90 Mbit/s}
  - {between: [edge-1, edge-3], bandwidth: 60 Mbit/s}
  - {between: [edge-1, cloud], bandwidth: 25 Mbit/s}
  - {between: [edge-2, edge-3], bandwidth: 35 Mbit/s}
  - {between: [edge-2, cloud], bandwidth: 50 Mbit/s}
  - {between: [edge-3, cloud], bandwidth: 40 Mbit/s}
