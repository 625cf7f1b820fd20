"""One model, learned by the one worker that reads every partition."""

from ...core.batch import Batch, TrainingInput
from ...core.model_names import DEFAULT_KEY
from ...core.output import Output
from .base import Router, RouteResult


class SingleRouter(Router):
    async def route_batch(self, batch: Batch) -> RouteResult:
        return RouteResult({DEFAULT_KEY: TrainingInput.from_batch(batch)}, Output())
