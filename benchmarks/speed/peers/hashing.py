"""What a user would write for JSON events: `json`, feature hashing and MiniBatchKMeans."""

import json

from sklearn.cluster import MiniBatchKMeans
from sklearn.feature_extraction import FeatureHasher

NAME = "Feature hashing + MiniBatchKMeans, told k"
FEATURE_COUNT = 4096


def _list_tokens(value, path=""):
    if not isinstance(value, dict):
        return [f"{path}={value}"]
    return [token for key, child in value.items() for token in _list_tokens(child, f"{path}/{key}")]


def create_hashing_step(cluster_count):
    """Return a function to learn and label JSON messages. The first batch needs `cluster_count` or more."""
    hasher = FeatureHasher(FEATURE_COUNT, input_type="string")
    model = MiniBatchKMeans(cluster_count, random_state=0)

    def step(messages):
        return model.partial_fit(
            hasher.transform(_list_tokens(json.loads(text)) for text in messages)
        ).labels_

    return step
