"""River's KMeans over a file, with an assignment for each event. River has no reader for JSON."""

import json
import sys
from pathlib import Path

from river import stream

from benchmarks.speed.peers.river_models import create_kmeans

source, destination = map(Path, sys.argv[1:])
model = create_kmeans()
with source.open() as lines, destination.open("w") as assignments:
    if source.suffix == ".csv":
        converters = dict.fromkeys(next(lines).strip().split(","), float)
        events = (event for event, _ in stream.iter_csv(source, converters=converters))
    else:
        events = map(json.loads, lines)
    for offset, event in enumerate(events):
        assignment = {"partition": 0, "offset": offset, "cluster": model.learn_predict_one(event)}
        assignments.write(json.dumps(assignment) + "\n")
