"""Embeds free text with a static model, through model2vec. Loading a model may download it."""

import logging
import re
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..arrays import FloatArray
from ..persistence import State, read_state

log = logging.getLogger(__name__)

# The multilingual model is 17 times as large, 10 times as slow and less accurate on English.
ENGLISH_MODEL, MULTILINGUAL_MODEL = "minishlab/potion-base-8M", "minishlab/potion-multilingual-128M"
MAX_ENGLISH_TOKENS_PER_WORD = 1.5  # Measured: up to 1.3 on English, and from 1.7 on French.
MAX_TEXT_LENGTH = 4000  # In characters. A model reads at most 512 tokens.
MAX_HUB_TIMEOUT_SECONDS = 300
INSTALL_HINT = "pip install 'drumlin[text]'"

_LETTERS = re.compile(r"[^\W\d_]+")


class TextModelError(ValueError):
    """The text model cannot be loaded."""


class TextModelChangedError(TextModelError):
    """The text model is not the one that a state was made with."""


class TextEmbedder:
    """The state is the model's name and a checksum of its vectors. The model is loaded on first use."""

    def __init__(self, name: str, checksum: int, width: int) -> None:
        self.name, self.checksum, self.width = name, checksum, width

    @classmethod
    def from_texts(cls, texts: Sequence[str], name: str | None = None) -> Self:
        """Load the model `name`, or else the default one for the language of `texts`."""
        name = str(Path(name).absolute()) if name and Path(name).is_dir() else name
        name = name or (ENGLISH_MODEL if _is_english(texts) else MULTILINGUAL_MODEL)
        model, checksum = _load_model(name)
        return cls(name, checksum, model.dim)

    def embed_texts(self, texts: Sequence[str]) -> FloatArray:
        """Return a unit vector for each text, or NaN if the model knows none of its tokens."""
        model, checksum = _load_model(self.name)
        if checksum != self.checksum:
            raise TextModelChangedError(
                f"the text model {self.name} has changed since the clusters were learned with it: "
                "restore that version, or start a new model"
            )
        if not texts:
            return np.empty((0, self.width))
        vectors = model.encode([text[:MAX_TEXT_LENGTH] for text in texts], normalize=True).astype(np.float64)
        vectors[~vectors.any(axis=1)] = np.nan
        return np.asarray(vectors)

    def to_state(self) -> State:
        return {"name": self.name, "checksum": self.checksum, "width": self.width}

    @classmethod
    def from_state(cls, state: State) -> Self:
        with read_state(state, "text embedder") as stored:
            return cls(stored["name"], stored["checksum"], stored["width"])


def _is_english(texts: Sequence[str]) -> bool:
    words = _LETTERS.findall(" ".join(text[:200] for text in texts))
    tokens = _load_model(ENGLISH_MODEL)[0].tokenizer.encode(" ".join(words), add_special_tokens=False)
    return len(tokens) <= MAX_ENGLISH_TOKENS_PER_WORD * len(words)


@cache
def _load_model(name: str) -> tuple[Any, int]:
    """Return the model, and the checksum of its vectors."""
    try:
        from huggingface_hub import constants, try_to_load_from_cache
        from model2vec import StaticModel
    except ImportError:
        raise TextModelError(f"clustering free text needs the `text` extra: {INSTALL_HINT}") from None
    # A larger value from the environment overflows the socket's timeout.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)
    try:
        if not (Path(name).is_dir() or try_to_load_from_cache(name, "model.safetensors")):
            log.warning("downloading the text model %s from Hugging Face to %s", name, constants.HF_HUB_CACHE)
        model = StaticModel.from_pretrained(name, force_download=False)
    except Exception as error:  # The hub's client, safetensors and tokenizers share no base class.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise TextModelError(
            f"cannot load the text model {name}: {cause} "
            "(--text-model takes a model2vec model's name or directory)"
        ) from None
    return model, zlib.crc32(np.ascontiguousarray(model.embedding).data)
