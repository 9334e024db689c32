"""Background traffic: UDP at a fixed rate to an address, until standard input closes."""

import contextlib
import select
import socket
import sys
import time

_PAYLOAD = bytes(1472)
_FRAME_BITS = 8 * 1514
_DISCARD_PORT = 9
_STEP_SECONDS = 0.004


def main() -> None:
    address, bps = sys.argv[1], float(sys.argv[2])
    began, sent = time.monotonic(), 0
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as out:
        while not select.select([sys.stdin], [], [], _STEP_SECONDS)[0]:
            due = int((time.monotonic() - began) * bps / _FRAME_BITS)
            for _ in range(due - sent):
                with contextlib.suppress(OSError):
                    out.sendto(_PAYLOAD, socket.MSG_DONTWAIT, (address, _DISCARD_PORT))
            sent = due


if __name__ == "__main__":
    main()
