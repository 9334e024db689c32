"""Pipelines from Flink, Storm and Kafka Streams."""
