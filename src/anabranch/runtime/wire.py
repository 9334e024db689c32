"""Messages as bytes. A frame is a length, a kind and a payload.

Records are pickled, so that tuples and users' classes arrive as they were sent. Unpickling can run
code, which is why `hub` decodes nothing until a connection has shown the run's secret.
"""

import pickle
import struct
from collections.abc import Iterator

import msgspec

from anabranch.flow.blame import pickled_records
from anabranch.model.errors import RunError
from anabranch.replica.events import Batch, Credit, Data, Progress, Resume
from anabranch.replica.key_messages import KeyMessage
from anabranch.runtime.control import ControlMessage
from anabranch.scaling.figures import Figures
from anabranch.scaling.messages import MembershipMessage, Message

HEADER = struct.Struct("!IB")
BATCH_BYTES = 65_536
MAX_PAYLOAD_BYTES = 256 * 2**20

_CONTROL, _DATA = 0, 1
_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(
    ControlMessage | MembershipMessage | KeyMessage | Figures | Credit | Progress | Resume
)


class UnreadableRecordError(Exception):
    pass


def encode(message: Message) -> bytes:
    payload = _encoder.encode(message)
    return HEADER.pack(len(payload), _CONTROL) + payload


def decode(kind: int, payload: bytes | bytearray) -> Message:
    if kind == _CONTROL:
        message: Message = _decoder.decode(payload)
        return message
    try:
        return Data(pickle.loads(payload), len(payload))
    except Exception as error:
        raise UnreadableRecordError(repr(error)) from None


class BatchEncoder:
    """Cuts one operator's output into frames of about `BATCH_BYTES`."""

    def __init__(self, operator: str) -> None:
        self._operator = operator
        self._records_per_frame = 16

    def frames(self, records: Batch) -> Iterator[bytes]:
        start = 0
        while start < len(records):
            part = records[start : start + self._records_per_frame]
            payload = pickled_records(self._operator, part)
            fitting = len(part) * BATCH_BYTES // len(payload)
            self._records_per_frame = max(1, min(fitting, 2 * self._records_per_frame))
            if len(payload) > 4 * BATCH_BYTES and len(part) > 1:
                continue
            if len(payload) > MAX_PAYLOAD_BYTES:
                raise RunError(
                    f"step {self._operator!r} emitted a record of {len(payload):,} bytes, over "
                    f"the limit of {MAX_PAYLOAD_BYTES >> 20} MiB. Split it."
                )
            start += len(part)
            yield HEADER.pack(len(payload), _DATA) + payload
