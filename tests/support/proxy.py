"""An HTTP proxy in front of a test server, which counts, delays and breaks requests."""

import contextlib
import http.client
import threading
import time
import urllib.parse
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal, NamedTuple

from support.processes import HOST

# A number is a status to answer with. "hang up" comes before the server sees the request;
# "lose answer" and "cut body" come after it has acted.
Fault = int | Literal["hang up", "lose answer", "cut body"]

_OWN_HEADERS = {"connection", "content-length", "expect", "transfer-encoding"}


class Answer(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    body: bytes
    length: int


class Request(NamedTuple):
    method: str
    target: str
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def path(self) -> str:
        return urllib.parse.unquote(self.target.partition("?")[0])

    @property
    def query(self) -> dict[str, str]:
        return dict(urllib.parse.parse_qsl(self.target.partition("?")[2], keep_blank_values=True))


Forward = Callable[[Request], Answer]
# Stands in for the server, which it may ask: a way to act as a real service does.
Rule = Callable[[Request, Forward], Answer]


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, server_port: int) -> None:
        super().__init__((HOST, 0), _Handler)
        self.upstream_port = server_port
        self.counting = threading.Condition()
        self.in_flight = 0
        self.reset()

    def reset(self) -> None:
        self.delay = 0.0
        # Requests wait until this many have been in flight together.
        self.gather = 0
        # If set, repeated requests are answered from here, which takes the server's speed out.
        self.answers: dict[str, Answer] | None = None
        self.most_in_flight = self.body_bytes = 0
        self.client_ports: list[int] = []
        self.faults: list[tuple[str, Fault]] = []
        self.rule: Rule = lambda request, forward: forward(request)

    def inject(self, *faults: Fault, on: str) -> None:
        """Spends one fault on each of the next requests whose first line or body contains `on`."""
        self.faults += [(on, fault) for fault in faults]

    def take_fault(self, request: bytes) -> Fault | None:
        with self.counting:
            for index, (on, _) in enumerate(self.faults):
                if on.encode() in request:
                    return self.faults.pop(index)[1]
        return None

    @contextlib.contextmanager
    def holding(self) -> Iterator[None]:
        with self.counting:
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            self.counting.notify_all()
            if not self.counting.wait_for(lambda: self.most_in_flight >= self.gather, timeout=10):
                self.gather = 0
        time.sleep(self.delay)
        try:
            yield
        finally:
            with self.counting:
                self.in_flight -= 1


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def handle(self) -> None:
        # A client may drop a connection whose answer it does not need.
        with contextlib.suppress(ConnectionResetError):
            super().handle()

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.client_ports.append(self.client_address[1])
        fault = self.server.take_fault(self.raw_requestline + body[:1000])
        if fault == "hang up":
            self.close_connection = True
            return
        with self.server.holding():
            answer = self._refusal(fault) if isinstance(fault, int) else self._answer(body)
        self.server.body_bytes += len(body) + len(answer.body)
        self.close_connection = fault in ("lose answer", "cut body")
        if fault != "lose answer":
            self._send(answer, len(answer.body) // 2 if fault == "cut body" else None)

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = relay  # noqa: N815

    def _answer(self, body: bytes) -> Answer:
        request = Request(self.command, self.path, self.headers, body)
        if (answers := self.server.answers) is None:
            return self.server.rule(request, self._forward)
        if self.requestline not in answers:
            answers[self.requestline] = self._forward(request)
        return answers[self.requestline]

    def _forward(self, request: Request) -> Answer:
        method, target, headers, body = request
        connection = http.client.HTTPConnection(HOST, self.server.upstream_port)
        with contextlib.closing(connection):
            connection.request(method, target, body, dict(_passed_on(headers)))
            response = connection.getresponse()
            data = response.read()
        length = int(response.headers.get("Content-Length", len(data)))
        return Answer(response.status, _passed_on(response.headers), data, length)

    def _refusal(self, status: int) -> Answer:
        """Quotes the request's credentials, as real servers can."""
        text = f"<Error><Code>Refused</Code><Message>{self.headers}</Message></Error>".encode()
        return Answer(status, [], b"" if self.command == "HEAD" else text, len(text))

    def _send(self, answer: Answer, cut_at: int | None) -> None:
        self.send_response_only(answer.status)
        for name, value in [*answer.headers, ("Content-Length", str(answer.length))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body[:cut_at])


def _passed_on(headers: http.client.HTTPMessage) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _OWN_HEADERS]


@contextlib.contextmanager
def proxy_to(server_port: int) -> Iterator[Proxy]:
    with Proxy(server_port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
