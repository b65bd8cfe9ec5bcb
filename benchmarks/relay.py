"""A loopback relay in front of the store. It sees when each request is answered, and can add latency."""

import contextlib
import re
import socket
import threading
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

_REQUEST_LINE = re.compile(rb"(GET|PUT|POST|HEAD|DELETE) (/\S*) HTTP/1\.1\r\n")
_PART_END = re.compile(r"/(?:parts|segments)/\d{20}_(\d{20})_")


@dataclass(frozen=True)
class Exchange:
    method: str
    target: str
    answered_at: float

    @property
    def stored_end(self):
        """The position that this request made durable, or 0."""
        match = self.method == "PUT" and _PART_END.search(self.target)
        return int(match[1]) if match else 0


class Relay:
    def __init__(self, upstream, latency=0.0):
        self.latency = latency
        self.exchanges = []
        self.bytes_up = 0
        self.open = threading.Event()
        """Cleared, requests get no further."""
        self.open.set()
        self._upstream = ("127.0.0.1", urlsplit(upstream).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._upstream)
                unanswered = []
                for pump, source, sink in ((self._up, client, server), (self._down, server, client)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=_pump, args=(source, sink, pump, unanswered), daemon=True).start()

    def _up(self, data, unanswered):
        self.open.wait()
        self.bytes_up += len(data)
        if request := _REQUEST_LINE.match(data):
            unanswered.append((request[1].decode(), request[2].decode()))

    def _down(self, data, unanswered):
        if unanswered and data[:9] == b"HTTP/1.1 " and data[9:12] != b"100":
            if self.latency:
                time.sleep(self.latency)
            self.exchanges.append(Exchange(*unanswered.pop(0), time.monotonic()))


def _pump(source, sink, watch, unanswered):
    buffer = memoryview(bytearray(2**20))
    with source, contextlib.suppress(OSError):
        while size := source.recv_into(buffer):
            watch(buffer[:size], unanswered)
            sink.sendall(buffer[:size])
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
