"""Kafka, through confluent-kafka."""

from anabranch.connectors.kafka.api import Kafka

__all__ = ["Kafka"]
