"""The HTTP API, the dashboard and the metrics, all served from committed views."""

from .server import serve_api

__all__ = ["serve_api"]
