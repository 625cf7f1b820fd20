"""Error responses, and their documentation in the OpenAPI schema."""

import logging
from typing import Any

from litestar import MediaType, Request, Response
from litestar.exceptions import HTTPException
from litestar.openapi import ResponseSpec

from ..core.errors import DrumlinError, UnavailableError
from .schemas import Problem

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 8 << 20
COMMON_STATUSES = (400, 401, 403, 404, 503)  # Any query may return these.

_DESCRIPTIONS_BY_STATUS = {
    400: "A parameter or the body is not valid.",
    401: "The token is missing or wrong.",
    403: "The Host header is not a loopback name, or a page of another origin sent the request.",
    404: "There is no such model or cluster.",
    413: "The request is too large.",
    429: "There are too many listeners.",
    503: "The store is unreachable, or its state cannot be read.",
}


def document_errors(*statuses: int) -> dict[int, ResponseSpec]:
    return {
        status: ResponseSpec(Problem, description=_DESCRIPTIONS_BY_STATUS[status], generate_examples=False)
        for status in sorted(statuses)
    }


QUERY_ERRORS = document_errors(*COMMON_STATUSES)


def handle_exception(request: Request[Any, Any, Any], error: Exception) -> Response[Problem]:
    headers = None
    if isinstance(error, HTTPException):
        problem, headers = Problem(error.status_code, _describe_http_error(request, error)), error.headers
    elif isinstance(error, UnavailableError):
        problem = Problem(503, "The store is unavailable.", cause=str(error))
    elif isinstance(error, DrumlinError):
        problem = Problem(503, str(error))
    else:
        log.error("The API failed on %s %r", request.method, request.scope["path"], exc_info=error)
        problem = Problem(500, f"Unexpected {type(error).__name__}. The service's log has the details.")
    return Response(problem, status_code=problem.status, headers=headers, media_type=MediaType.JSON)


def _describe_http_error(request: Request[Any, Any, Any], error: HTTPException) -> str:
    if isinstance(error.extra, list):
        return "; ".join(f"{item.get('key')}: {item.get('message')}" for item in error.extra)
    if error.status_code == 413 and error.detail == "Request Entity Too Large":
        return f"A request may hold at most {MAX_BODY_BYTES >> 20} MiB."
    if error.detail == "Not Found":
        return "There is no such path. /openapi.json lists them."
    if error.status_code == 405:
        return f"This path does not take {request.method}."
    return error.detail
