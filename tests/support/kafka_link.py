"""A link to a Kafka broker on loopback, which a test can slow down, cut, or make damage bytes."""

import contextlib
import socket
import threading
import time


class KafkaLink:
    def __init__(self, port, round_trip_seconds=0.0):
        self.is_cut = False
        self._port, self._delay = port, round_trip_seconds
        self._listener = socket.create_server(("127.0.0.1", 0))
        own_port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{own_port}"
        # The broker's answers name its own address, with which clients would go round the link.
        self.replacements = {b"127.0.0.1" + port.to_bytes(4): b"127.0.0.1" + own_port.to_bytes(4)}
        self._sockets = []
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self._listener.close()
        self.cut()

    def cut(self):
        self.is_cut = True
        while self._sockets:
            with self._sockets.pop() as one, contextlib.suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.is_cut:
                    client.close()
                    continue
                broker = socket.create_connection(("127.0.0.1", self._port))
                self._sockets += [client, broker]
                for ends in ((client, broker, False), (broker, client, True)):
                    threading.Thread(target=self._forward, args=ends, daemon=True).start()

    def _forward(self, source, target, is_answer):
        with contextlib.suppress(OSError):
            while size := source.recv(4, socket.MSG_WAITALL):
                frame = source.recv(int.from_bytes(size), socket.MSG_WAITALL)
                if is_answer:
                    time.sleep(self._delay)
                    for old, new in self.replacements.items():
                        frame = frame.replace(old, new)
                if self.is_cut:
                    break
                target.sendall(size + frame)
            target.shutdown(socket.SHUT_RDWR)
