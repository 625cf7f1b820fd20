"""The routes that compute with a model's committed snapshot. None of them learns."""

from dataclasses import dataclass
from typing import Annotated, Any

import msgspec
from litestar import Request, Response, get, post
from litestar.datastructures import ResponseHeader, State
from litestar.exceptions import ClientException, HTTPException
from litestar.openapi import spec
from litestar.params import FromPath, QueryParameter

from ..core.decoding.json_parser import normalize_json
from ..core.model_names import split_model_name
from ..core.model_state import ModelState
from ..core.prediction import explain_unassigned, predict_messages
from ..core.records import Prediction
from ..core.reporting.tree import build_tree_view
from ..core.reporting.views import MAX_HISTORY, View
from ..storage.id_fields import read_id_scores
from .app_state import MODEL_PATH, get_app_state
from .errors import QUERY_ERRORS, document_errors
from .scatter import ScatterBuilder
from .schemas import Scatter, Tree, Unassigned

MAX_REQUEST_EVENTS = 10_000
MAX_EXPLAINED_EVENTS = 1000
MAX_SCATTER_BUILDERS = 16

Column = Annotated[
    str | None, QueryParameter(description="One of `columns`. Give both `x` and `y`, or neither.")
]
Explain = Annotated[bool, QueryParameter(description="Add the fields that decided each prediction.")]
Levels = Annotated[bool, QueryParameter(description="With false, `levels` is empty, which is much faster.")]
Dormant = Annotated[bool, QueryParameter(description="Also draw the `earlier_clusters`.")]

VALIDITY_HEADERS = [
    ResponseHeader(name=name, description=description, documentation_only=True)
    for name, description in [
        ("Drumlin-Events", "The number of events that the responding model had learned."),
        ("Drumlin-Time", "The time of the model's latest commit, in seconds since 1970."),
    ]
]


@dataclass
class _PredictOperation(spec.Operation):
    """Documents the body, which the handler takes as bytes so that it is decoded like stream events."""

    def __post_init__(self) -> None:
        event = spec.Schema(type=spec.OpenAPIType.OBJECT)
        events = spec.Schema(type=spec.OpenAPIType.ARRAY, items=event, max_items=MAX_REQUEST_EVENTS)
        content = {"application/json": spec.OpenAPIMediaType(spec.Schema(one_of=[event, events]))}
        self.request_body = spec.RequestBody(content, required=True)


@post(
    f"{MODEL_PATH}/predict",
    status_code=200,
    operation_class=_PredictOperation,
    response_headers=VALIDITY_HEADERS,
    responses=QUERY_ERRORS | document_errors(413),
)
async def predict_clusters(
    state: State, request: Request[Any, Any, Any], name: FromPath[str], explain: Explain = False
) -> Response[Prediction | list[Prediction]]:
    """The cluster of one event, or of each in a list or a batch. Nothing is learned."""
    app = get_app_state(state)
    messages, is_list = _split_body(normalize_json(await request.body()))
    view = await app.require_view(name)
    if unwrapper := await app.repository.get_unwrapper(name):
        messages, is_list = await app.run_in_prediction_thread(unwrapper.unwrap_query, messages, is_list)
        _check_event_count(len(messages))
    if explain and len(messages) > MAX_EXPLAINED_EVENTS:
        raise HTTPException(
            f"At most {MAX_EXPLAINED_EVENTS:,} events are explained at once.", status_code=413
        )
    id_scores = await read_id_scores(app.repository.store, split_model_name(name)[0])
    for allows_stale in (True, False):
        model, model_view = await app.require_prediction_model(name, view, allows_stale=allows_stale)
        predictions = await app.run_in_prediction_thread(
            predict_messages, model.pipeline, messages, view.names, explain, id_scores
        )
        if not _is_outdated(predictions, model_view, view):
            break
    headers = {"Drumlin-Events": str(model.counts.accepted), "Drumlin-Time": str(model_view.time)}
    return Response(predictions if is_list else predictions[0], headers=headers)


@get(f"{MODEL_PATH}/scatter", responses=QUERY_ERRORS)
async def get_scatter(
    state: State, name: FromPath[str], x: Column = None, y: Column = None, dormant: Dormant = False
) -> Scatter:
    """Recent events and the clusters' ellipses, on two columns or on the best-separating projection."""
    app = get_app_state(state)
    if (x is None) != (y is None):
        raise ClientException("Give both x and y, or neither.")
    axes = None if x is None or y is None else (x, y)
    builders, builder_key = app.scatter_builders, (name, await app.repository.get_uid(name))

    def build_scatter(model: ModelState, view: View) -> Scatter:
        builder = builders[builder_key] = builders.pop(builder_key, ScatterBuilder())
        if len(builders) > MAX_SCATTER_BUILDERS:
            del builders[next(iter(builders))]
        dormant_ids = [cluster.id for cluster in view.earlier_clusters if dormant]
        return builder.build_scatter(model, view.time, axes, dormant_ids)

    return await app.compute_cached(name, ("scatter", axes, dormant), build_scatter)


@get(f"{MODEL_PATH}/tree", responses=QUERY_ERRORS)
async def get_tree(state: State, name: FromPath[str], levels: Levels = True) -> Tree:
    """The cluster tree, and the clusters that each granularity would give."""

    def build_tree(model: ModelState, view: View) -> Tree:
        return Tree.from_view(
            view, **msgspec.structs.asdict(build_tree_view(model, view, with_levels=levels))
        )

    return await get_app_state(state).compute_cached(name, ("tree", levels), build_tree)


@get(f"{MODEL_PATH}/unassigned", responses=QUERY_ERRORS)
async def list_unassigned(state: State, name: FromPath[str]) -> Unassigned:
    """Recent events that fitted no cluster, each with the fields that kept it out of the nearest one."""

    def explain_events(model: ModelState, view: View) -> Unassigned:
        return Unassigned.from_view(view, unassigned=explain_unassigned(model, view.names))

    return await get_app_state(state).compute_cached(name, "unassigned", explain_events)


HANDLERS = [predict_clusters, get_scatter, get_tree, list_unassigned]


def _is_outdated(predictions: list[Prediction], model_view: View, latest_view: View) -> bool:
    """Whether a change after `model_view` concerns a predicted cluster. Any change may concern an outlier."""
    last_number = max((change.number for change in model_view.changes), default=-1)
    changes = [change for change in latest_view.changes if change.number > last_number]
    changed_ids = {cluster for change in changes for cluster in (*change.clusters, -1)}
    changed_ids |= latest_view.successors.keys()  # A model's first changes are not reported.
    has_unknown_changes = len(changes) >= MAX_HISTORY or model_view.warming_up != latest_view.warming_up
    return has_unknown_changes or any(
        item.cluster in changed_ids for item in predictions if not item.rejected
    )


def _split_body(body: bytes) -> tuple[list[bytes], bool]:
    """Return the events of a request, and whether the body is a list."""
    try:
        events = msgspec.json.decode(body, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
    except (ValueError, RecursionError) as error:
        raise ClientException(f"The body must be a JSON object or a list of them: {error}") from None
    if isinstance(events, dict):
        return [body], False
    _check_event_count(len(events))
    return [bytes(event) for event in events], True


def _check_event_count(event_count: int) -> None:
    if event_count > MAX_REQUEST_EVENTS:
        raise HTTPException(f"A request may hold at most {MAX_REQUEST_EVENTS:,} events.", status_code=413)
