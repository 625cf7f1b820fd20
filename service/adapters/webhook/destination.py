"""Posts each report, and classifies the response as a success, an outage or a refusal."""

import asyncio
import hashlib
import hmac
import re
import time

import httpx
import msgspec

from ...core.errors import RecordRejectedError, UnavailableError, UsageError
from ...core.ports import RecordBatch
from ..addresses import MAX_PORT, redact_secrets
from .pacing import RequestPacer, parse_retry_after
from .receivers import Report, select_receiver

CONNECT_TIMEOUT_SECONDS = 10.0
# The timeout of a request doubles each time that it expires, so that a slow receiver is not sent one
# report for ever.
INITIAL_TIMEOUT_SECONDS, MAX_TIMEOUT_SECONDS = 30.0, 480.0
# With the server errors, these may succeed unchanged. Any other failure is permanent.
_TRANSIENT_STATUSES = (
    httpx.codes.REQUEST_TIMEOUT,
    httpx.codes.TOO_EARLY,
    httpx.codes.TOO_MANY_REQUESTS,
)
_BODY_STATUSES = (
    httpx.codes.BAD_REQUEST,
    httpx.codes.REQUEST_ENTITY_TOO_LARGE,
    httpx.codes.UNPROCESSABLE_ENTITY,
)
MAX_RESPONSE_BYTES = 4096


def compute_signature(secret: str, timestamp: str, body: bytes) -> str:
    return "sha256=" + hmac.new(secret.encode(), f"{timestamp}.".encode() + body, hashlib.sha256).hexdigest()


class WebhookDestination:
    def __init__(self, address: str, secret: str | None) -> None:
        self._label = redact_secrets(address)
        self._secret = secret
        try:
            url = httpx.URL(address)
        except httpx.InvalidURL:
            raise UsageError(f"{self._label} is not a valid URL") from None
        if not url.host or (url.port or 0) > MAX_PORT:
            raise UsageError(f"{self._label} names no valid host and port")
        self._receiver = select_receiver(url, self._label)
        self._pacer = RequestPacer(self._receiver.min_interval_seconds)
        self._timeout = INITIAL_TIMEOUT_SECONDS
        try:
            self._client = httpx.AsyncClient(timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS))
        except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
            raise UsageError(f"a webhook cannot use a *_PROXY or SSL_CERT_* variable: {error}") from None

    async def open(self) -> None:
        pass

    async def send(self, records: RecordBatch) -> None:
        for line in records.lines.splitlines():
            await self._pacer.wait_for_turn()
            await self._deliver_report(msgspec.json.decode(line))

    async def close(self) -> None:
        await self._client.aclose()

    async def _deliver_report(self, report: Report) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                status, headers = await self._post_report(report)
        except TimeoutError:
            timeout, self._timeout = self._timeout, min(2 * self._timeout, MAX_TIMEOUT_SECONDS)
            raise UnavailableError(f"the webhook {self._label} did not answer within {timeout:g} s") from None
        except httpx.HTTPError as error:
            reason = redact_secrets(str(error)) or type(error).__name__
            raise UnavailableError(f"cannot reach the webhook {self._label}: {reason}") from None
        retry_after = parse_retry_after(headers.get("Retry-After", ""), time.time())
        if httpx.codes.is_success(status):
            # Teams' Workflows answer 202 with a Retry-After that is meant for polling.
            self._pacer.record_response(is_throttled=False, retry_after=0)
            return
        self._pacer.record_response(
            is_throttled=status == httpx.codes.TOO_MANY_REQUESTS, retry_after=retry_after
        )
        answer = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
        if retry_after or status in _TRANSIENT_STATUSES or httpx.codes.is_server_error(status):
            request = f", and asks for a wait of {retry_after:.0f} s" if retry_after else ""
            raise UnavailableError(f"the webhook {self._label} answered {answer}{request}", retry_after)
        if status in _BODY_STATUSES:
            raise RecordRejectedError(
                f"the webhook {self._label} rejected a {report['kind']} report with {answer}"
            )
        # A redirection is not followed: it would send reports, and their signature, to another address.
        remedy = "give its new address" if 300 <= status < 400 else "check its address and credentials"
        raise RecordRejectedError(f"the webhook {self._label} refuses permanently with {answer}: {remedy}")

    async def _post_report(self, report: Report) -> tuple[int, httpx.Headers]:
        url, content = self._receiver.create_request(report)
        body = msgspec.json.encode(content)
        headers = {"Content-Type": "application/json", "X-Drumlin-Id": report["id"]}
        if self._secret:
            timestamp = str(int(time.time()))
            headers["X-Drumlin-Timestamp"] = timestamp
            headers["X-Drumlin-Signature"] = compute_signature(self._secret, timestamp, body)
        # Streamed, so that a response's body is read only where it matters, and never whole.
        async with self._client.stream("POST", url, content=body, headers=headers) as response:
            if response.is_success and (pattern := self._receiver.failure_pattern):
                start = await anext(response.aiter_bytes(MAX_RESPONSE_BYTES), b"")
                if failure := re.search(pattern, start):
                    return int(failure[1]), response.headers
            return response.status_code, response.headers
