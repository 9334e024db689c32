# A placement of wordcount.yaml on edge.yaml, as someone might have made it by hand.
read: {gateway: 1}
split: {edge-1: 3}
count: {edge-1: 1, cloud: 1}
write: {cloud: 1}
