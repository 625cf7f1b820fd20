"""The files that `drumlin export` writes."""

import os
from pathlib import Path
from typing import Any

from river import compose

from ..events import EventClusterer
from .codec import loads
from .schema import FORMAT_VERSION, StateError


def load(path: str | os.PathLike[str], key: str = "") -> Any:
    """Open a file made by `drumlin export` as a River pipeline of one `EventClusterer`.

    The pipeline takes raw events, and `pipeline[-1]` is the clusterer. `key` selects one model of a run
    with `--by`. Raises `ValueError` if the file is corrupt, has a newer format, or holds no such model.
    """
    try:
        tables = loads(Path(path).read_bytes())["tables"]
        states = tables["states"]
        if key not in states:
            raise ValueError(f"{path} has no model for the key {key!r}; it has {sorted(states)[:10]}")
        model = loads(states[key])["engine"]["model"]
        if (pipeline := model["pipeline"]) is None:
            raise ValueError(f"the model in {path} was still warming up")
        state = {"format": FORMAT_VERSION, "fields": pipeline["fields"], "model": pipeline["model"]}
        names = tables.get("names", {}).get(key)  # They may be newer than those of the snapshot.
        state["names"] = model["names"] | {"assigned": loads(names) if names else {}}
        return compose.Pipeline(EventClusterer.from_state(state))
    except StateError as error:
        raise ValueError(f"cannot open {path}: {error}") from None
