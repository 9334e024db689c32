"""The process that keeps the namespaces alive. It ends when its parent does, and they go too.

It answers each byte from its parent with a socket that listens on the bridge.
"""

import socket
import sys

from anabranch.emulation.wiring import BRIDGE_ADDRESS


def main() -> None:
    parent = socket.socket(fileno=sys.stdin.fileno())
    parent.sendall(b"!")
    while parent.recv(1):
        with socket.create_server((BRIDGE_ADDRESS, 0), backlog=1024) as listener:
            socket.send_fds(parent, [b"!"], [listener.fileno()])


if __name__ == "__main__":
    main()
