"""Generated short texts, and a small model2vec model that embeds them."""

# ruff: noqa: SIM905

import random
from pathlib import Path

import numpy as np
from model2vec import StaticModel
from tokenizers import Tokenizer, models, pre_tokenizers

TOPICS = [
    "refund invoice charge billing payment receipt price discount overcharged subscription".split(),
    "parcel delivery courier shipping tracking warehouse address late package customs".split(),
    "crash freeze install update screen button error laptop browser driver".split(),
]
FILLERS = "my the please about with again today need help why".split()


def generate_tickets(count: int, seed: int = 0) -> tuple[list[str], list[int]]:
    """Return texts, and the index of each one's topic."""
    rng = random.Random(seed)
    topics = [rng.randrange(len(TOPICS)) for _ in range(count)]
    texts = [rng.sample(rng.sample(TOPICS[topic], 5) + rng.sample(FILLERS, 3), 8) for topic in topics]
    return list(map(" ".join, texts)), topics


def save_text_model(directory: Path, seed: int = 0, width: int = 64) -> Path:
    rng = np.random.default_rng(seed)
    words = ["[UNK]", *FILLERS, *(word for topic in TOPICS for word in topic)]
    vectors = rng.normal(size=(len(words), width))
    vectors[1 + len(FILLERS) :] += np.repeat(rng.normal(size=(len(TOPICS), width)), len(TOPICS[0]), axis=0)
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    StaticModel(vectors.astype(np.float32), tokenizer).save_pretrained(directory)
    return directory
