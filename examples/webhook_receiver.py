"""Receive Drumlin's alerts as a webhook, and verify their signatures.

export DRUMLIN_WEBHOOK_SECRET=choose-a-secret
python examples/webhook_receiver.py 9000
drumlin run kafka://127.0.0.1:9092/events --reports http://127.0.0.1:9000/
"""

import collections
import contextlib
import hashlib
import hmac
import json
import os
import sys
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

MAX_AGE_SECONDS = 300  # Each attempt is signed again, so an older request is a replay.
MAX_BODY_BYTES = 16 << 20

port = int(sys.argv[1]) if sys.argv[1:] else sys.exit(__doc__)
secret = os.environ.get("DRUMLIN_WEBHOOK_SECRET") or sys.exit("Set DRUMLIN_WEBHOOK_SECRET first.")
seen_ids = collections.deque(maxlen=10_000)


def has_valid_signature(headers, body):
    timestamp, signature = headers.get("X-Drumlin-Timestamp", ""), headers.get("X-Drumlin-Signature", "")
    digest = hmac.new(secret.encode(), f"{timestamp}.".encode() + body, hashlib.sha256).hexdigest()
    is_signed = hmac.compare_digest(signature.encode(), f"sha256={digest}".encode())
    return is_signed and abs(time.time() - int(timestamp)) < MAX_AGE_SECONDS


class Receiver(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self):
        body = self.rfile.read(max(0, min(int(self.headers.get("Content-Length", 0)), MAX_BODY_BYTES)))
        if not has_valid_signature(self.headers, body):
            self.send_error(HTTPStatus.UNAUTHORIZED)
            return
        report = json.loads(body)
        if report["id"] not in seen_ids:  # A report that is delivered again keeps its id.
            seen_ids.append(report["id"])
            print(f"{report['model']} {report['kind']}: {report['message']}", flush=True)
        self.send_response(HTTPStatus.NO_CONTENT)
        self.end_headers()


with HTTPServer(("127.0.0.1", port), Receiver) as server, contextlib.suppress(KeyboardInterrupt):
    server.serve_forever()
