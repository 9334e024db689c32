# The selectivities are those that Lambert, Guyon and Ibrahim measured on Storm's word count.
name: wordcount
operators:
  read: {pin: gateway}
  split: {inputs: [read], replicas: 3, selectivity: 0.959}
  count:
    inputs: [{from: split, grouping: key}]
    replicas: 2
    selectivity: 1.309
  write: {inputs: [count], pin: cloud}
