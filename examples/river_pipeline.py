"""Cluster raw events with the library alone, in a River pipeline.

python examples/river_pipeline.py
"""

import itertools

from drumlin.models import FieldEncoder, PeakClusterer
from drumlin.service import demo

clusterer = PeakClusterer(seed=0)
pipeline = FieldEncoder() | clusterer

# Any dicts will do. The encoder leaves the id out, takes logarithms of amounts and encodes categories.
for event in itertools.islice(demo.events(), 4000):
    pipeline.learn_one(event)

print(f"{clusterer.n_clusters} clusters")
for event in itertools.islice(demo.events(seed=1), 5):
    print(f"cluster {pipeline.predict_one(event)}: {event['amount']} by {event['channel']}")
