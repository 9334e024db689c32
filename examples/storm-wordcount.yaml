# Word count for Storm, in Flux. `anabranch convert` turns it into a pipeline file.
name: wordcount

config:
  topology.workers: 4
  topology.disable.loadaware.messaging: true

spouts:
  - id: sentences
    className: com.example.wordcount.SentenceSpout

bolts:
  - id: split
    className: com.example.wordcount.SplitBolt
    parallelism: 3
  - id: count
    className: com.example.wordcount.CountBolt
    parallelism: 2
  - id: report
    className: com.example.wordcount.ReportBolt

streams:
  - {from: sentences, to: split, grouping: {type: SHUFFLE}}
  - {from: split, to: count, grouping: {type: FIELDS, args: [word]}}
  - {from: count, to: report, grouping: {type: GLOBAL}}
