"""A loopback relay in front of the store. It sees when each request is answered, and can add latency."""

import contextlib
import re
import socket
import threading
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

import zstandard

_REQUEST_LINE = re.compile(rb"(GET|PUT|POST|HEAD|DELETE) (/\S*) HTTP/1\.1\r\n")
_PART = re.compile(r"(kraft|topics/[^/]+)/\d{6}/(?:parts|segments)/\d{20}_(\d{20})_")
_ROUND = re.compile(r"_0{8}_[0-9a-f]{16}\.journal$")
_INDEX_BYTES = 256 * 1024


@dataclass(frozen=True)
class Exchange:
    method: str
    target: str
    head: bytes
    """The start of the request, if it stores a round."""
    answered_at: float

    @property
    def stored_ends(self):
        """By log, the position that this request made durable."""
        names = self.target if self.method == "PUT" else ""
        if self.head:
            names = zstandard.decompress(self.head.partition(b"\r\n\r\n")[2][8:]).decode()
        return {log: int(end) for log, end in _PART.findall(names)}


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
            unanswered.append((request[1].decode(), request[2].decode(), bytearray()))
        for method, target, head in unanswered[-1:]:
            if method == "PUT" and len(head) < _INDEX_BYTES and _ROUND.search(target):
                head += data[:_INDEX_BYTES]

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
