"""The Litestar application: its routes, the dashboard's files and the OpenAPI schema."""

import asyncio
from importlib import metadata
from pathlib import Path

from litestar import Litestar, MediaType, Response, get
from litestar.datastructures import State
from litestar.exceptions import NotFoundException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from litestar.params import FromPath

from ..storage.repository import ModelRepository
from . import catalog_routes, history_routes, inference_routes, view_routes
from .app_state import AppState
from .errors import MAX_BODY_BYTES, handle_exception
from .health import check_liveness, check_readiness
from .metrics import get_metrics
from .report_stream import stream_reports

DASHBOARD_DIRECTORY = Path(__file__).with_name("dashboard")
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def create_app(repository: ModelRepository, stop: asyncio.Event) -> Litestar:
    """`stop` ends the event streams, which would otherwise delay a shutdown."""
    files = {path.name: path for path in DASHBOARD_DIRECTORY.iterdir() if path.suffix in MEDIA_TYPES}

    def read_file(name: str) -> Response[bytes]:
        if name not in files:
            raise NotFoundException
        return Response(files[name].read_bytes(), media_type=MEDIA_TYPES[files[name].suffix])

    @get("/", include_in_schema=False)
    async def get_dashboard() -> Response[bytes]:
        return read_file("index.html")

    @get("/static/{name:str}", include_in_schema=False)
    async def get_static_file(name: FromPath[str]) -> Response[bytes]:
        return read_file(name)

    return Litestar(
        [
            get_dashboard,
            get_static_file,
            check_liveness,
            check_readiness,
            get_metrics,
            *catalog_routes.HANDLERS,
            *view_routes.HANDLERS,
            *history_routes.HANDLERS,
            stream_reports,
            *inference_routes.HANDLERS,
        ],
        state=State({"app_state": AppState(repository, stop)}),
        exception_handlers={Exception: handle_exception},
        request_max_body_size=MAX_BODY_BYTES,
        logging_config=None,
        openapi_config=OpenAPIConfig(
            title="Drumlin",
            version=metadata.version("drumlin"),
            description="Committed cluster state. No request changes what a model has learned.",
            path="/openapi.json",
            render_plugins=[JsonRenderPlugin(path="/", media_type=MediaType.JSON)],
            use_handler_docstrings=True,
            # Generated clients use it as a method name.
            operation_id_creator=lambda handler, *_: handler.handler_name,
            components=Components(security_schemes={"token": SecurityScheme("http", scheme="bearer")}),
            security=[{}, {"token": []}],
        ),
    )
