"""The state that the route handlers share."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from litestar.datastructures import State
from litestar.exceptions import NotFoundException

from ..core.model_state import ModelState
from ..core.reporting.views import View
from ..storage.heartbeats import Activity
from ..storage.repository import ModelRepository
from .catalog import ModelCatalog
from .result_cache import ResultCache
from .scatter import ScatterBuilder

MODEL_PATH = "/v1/models/{name:str}"


class AppState:
    def __init__(self, repository: ModelRepository, stop: asyncio.Event) -> None:
        self.repository = repository
        self.catalog = ModelCatalog(repository.store)
        self.stop = stop
        self.listener_count = 0
        self.scatter_builders: dict[tuple[str, str | None], ScatterBuilder] = {}  # By model name and uid.
        self._results = ResultCache()
        # A prediction must not queue behind a slow analysis. Each thread has its own copies of the models,
        # which are not thread-safe.
        self._prediction_executor = ThreadPoolExecutor(1, "prediction")
        self._analysis_executor = ThreadPoolExecutor(1, "analysis")
        self._analysis_repository = ModelRepository(repository.store)

    async def require_view(self, name: str) -> View:
        return _require_found(await self.repository.get_view(name), name)

    async def require_prediction_model(
        self, name: str, view: View, *, allows_stale: bool
    ) -> tuple[ModelState, View]:
        """Return the model and its view. If `allows_stale`, a large one reloads in the background."""

        async def load_model() -> tuple[ModelState, View]:
            return _require_found(await self.repository.get_model(name), name), view

        uid = await self.repository.get_uid(name)
        return await self._get_result(name, (uid, "model"), view, load_model, allows_stale)

    async def compute_cached[Result](
        self, name: str, key: Hashable, function: Callable[[ModelState, View], Result]
    ) -> Result:
        """Run `function` in a thread, once for each commit and `key`. A rename is never served stale."""
        uid, view = await self.repository.get_uid(name), await self.require_view(name)

        async def compute_result() -> Result:
            model = _require_found(await self._analysis_repository.get_model(name), name)
            return await asyncio.wrap_future(self._analysis_executor.submit(function, model, view))

        return await self._get_result(name, (uid, key, frozenset(view.names.items())), view, compute_result)

    async def get_activities(self, now: float) -> dict[str, Activity]:
        """Return the activity by run name. All the keys of a run have the same workers."""
        return {
            name: await self.repository.get_activity(name, now) for name in await self.repository.list_runs()
        }

    async def run_in_prediction_thread[Result](
        self, function: Callable[..., Result], *arguments: Any
    ) -> Result:
        """Run off the event loop, which may also carry a worker's heartbeats."""
        return await asyncio.get_running_loop().run_in_executor(
            self._prediction_executor, function, *arguments
        )

    async def _get_result[Result](
        self,
        name: str,
        key: Hashable,
        view: View,
        compute: Callable[[], Awaitable[Result]],
        allows_stale: bool = True,
    ) -> Result:
        allows_stale &= (await self.repository.get_activity(name, time.time())).state == "running"
        return await self._results.get_result((name, key), view.time, compute, allows_stale=allows_stale)


def get_app_state(state: State) -> AppState:
    app_state: AppState = state["app_state"]
    return app_state


def _require_found[Value](value: Value | None, name: str) -> Value:
    if value is None:
        raise NotFoundException(f"The store holds no model named {name!r}. /v1/models lists those it does.")
    return value
