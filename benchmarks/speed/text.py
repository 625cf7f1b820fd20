"""Free text through the CLI, against the embedding model alone."""

import time

import msgspec
import numpy as np
lazy from model2vec import StaticModel

from benchmarks.speed import commands
from benchmarks.speed.context import Comparison, Result
from drumlin.models.text.embedding import ENGLISH_MODEL

EVENTS = 300_000  # A new model refits often, which would be most of a short run.
ENCODE_BATCH_SIZE = 4096
TARGET_RATIO = 0.5
TOPIC_COUNT, TOPIC_VOCABULARY_SIZE = 20, 200
TOPIC_WORD_COUNT, OTHER_WORD_COUNT = 6, 4  # In each text.


def _generate_texts(seed, count):
    """Return texts and their topics. A topic's vocabulary is the model's nearest words to a random one."""
    model, rng = StaticModel.from_pretrained(ENGLISH_MODEL, force_download=False), np.random.default_rng(seed)
    words = np.array([token for token in model.tokens if token.isascii() and token.isalpha()])
    vectors = model.encode(words.tolist(), normalize=True)
    similarities = vectors[rng.choice(len(words), TOPIC_COUNT, replace=False)] @ vectors.T
    vocabularies = np.argsort(-similarities)[:, :TOPIC_VOCABULARY_SIZE]
    topics = rng.integers(TOPIC_COUNT, size=count)
    topic_words = vocabularies[
        topics[:, None], rng.integers(TOPIC_VOCABULARY_SIZE, size=(count, TOPIC_WORD_COUNT))
    ]
    other_words = rng.integers(len(words), size=(count, OTHER_WORD_COUNT))
    return list(map(" ".join, words[np.hstack([topic_words, other_words])].tolist())), topics


def _measure_embedder(texts):
    start = time.process_time()
    model = StaticModel.from_pretrained(ENGLISH_MODEL, force_download=False)
    model.encode(texts[:1])
    startup, seconds = time.process_time() - start, []
    for _ in range(commands.REPEATS):
        start = time.process_time()
        for first in range(0, len(texts), ENCODE_BATCH_SIZE):
            model.encode(texts[first : first + ENCODE_BATCH_SIZE])
        seconds.append(time.process_time() - start)
    return Result(f"{ENGLISH_MODEL} alone", len(texts) / min(seconds), startup=startup)


def compare_text(context):
    texts, topics = _generate_texts(context.seed, context.scale_count(EVENTS))
    lines = [msgspec.json.encode({"text": text}) for text in texts]
    result = commands._measure_on_file(
        context, "Drumlin", commands._build_file_command, ".jsonl", [], lines, topics
    )
    return [
        Comparison("Free text (10 words) through the CLI", result, _measure_embedder(texts), TARGET_RATIO)
    ]
