"""MQTT at QoS 1, through paho-mqtt."""

from anabranch.connectors.mqtt.api import Mqtt

__all__ = ["Mqtt"]
