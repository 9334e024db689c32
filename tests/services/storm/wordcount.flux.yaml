# Word count from the classes that Storm ships for tests.
name: wordcount
config:
  topology.workers: 1
spouts:
  - {id: words, className: org.apache.storm.testing.TestWordSpout, parallelism: 2}
bolts:
  - {id: count, className: org.apache.storm.testing.TestWordCounter, parallelism: 3}
  - {id: total, className: org.apache.storm.testing.TestAggregatesCounter, parallelism: 1}
streams:
  - {from: words, to: count, grouping: {type: FIELDS, args: [word]}}
  - {from: count, to: total, grouping: {type: SHUFFLE}}
