"""A webhook receiver on loopback, in a thread of the calling process."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from testkit.servers.process import HOST


class Response(NamedTuple):
    status: int
    headers: dict[str, str] = {}  # noqa: RUF012 (never modified)
    body: bytes = b""
    delay: float = 0.0


class Call(NamedTuple):
    path: str
    headers: Any
    body: bytes
    time: float
    response: Response


class WebhookReceiver(ThreadingHTTPServer):
    """Answers with its `responses` in turn, and then always with the last.

    Each is a status, a `Response`, or a function from a request's path and JSON body to one of those.
    """

    def __init__(self):
        super().__init__((HOST, 0), _RequestHandler)
        self.responses, self.calls = [200], []
        self.base_url = f"http://{HOST}:{self.server_port}"
        self.url = f"{self.base_url}/hooks/hunter2"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def list_accepted(self):
        return [json.loads(call.body) for call in self.calls if call.response.status < 300]

    def handle_error(self, request, client_address):
        """A client that has timed out has closed its connection."""


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        length, responses = int(self.headers["Content-Length"]), self.server.responses
        if len(body := self.rfile.read(length)) < length:
            return
        response = responses.pop(0) if len(responses) > 1 else responses[0]
        response = response(self.path, json.loads(body)) if callable(response) else response
        response = Response(response) if isinstance(response, int) else response
        self.server.calls.append(Call(self.path, self.headers, body, time.monotonic(), response))
        time.sleep(response.delay)
        self.send_response(response.status)
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)

    def log_message(self, *arguments):
        pass
