"""Sources and sinks for a `Flow`."""

from anabranch.connectors.files import JsonLines, Lines
from anabranch.connectors.paced import Paced

__all__ = ["JsonLines", "Lines", "Paced"]
