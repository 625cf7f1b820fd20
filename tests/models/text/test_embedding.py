import sys

import numpy as np
import pytest

from drumlin.models.text import embedding
from drumlin.models.text.embedding import TextEmbedder, TextModelError
from drumlin.models.text.keywords import summarize_texts
from testkit.texts import TOPICS, generate_tickets, save_text_model


def test_texts_become_unit_vectors_and_unknown_ones_are_missing(tmp_path):
    embedder = TextEmbedder.from_texts([], str(save_text_model(tmp_path)))
    vectors = embedder.embed_texts(["refund invoice", "refund " * 200_000, "", "zzz"])
    assert np.allclose(np.linalg.norm(vectors[:2], axis=1), 1)
    assert np.isnan(vectors[2:]).all()


def test_a_state_refuses_another_model_under_the_same_name(tmp_path):
    state = TextEmbedder.from_texts([], str(save_text_model(tmp_path))).to_state()
    save_text_model(tmp_path, seed=1)
    embedding._load_model.cache_clear()
    with pytest.raises(TextModelError, match="has changed since"):
        TextEmbedder.from_state(state).embed_texts(["refund"])


def test_the_default_model_follows_the_language(tmp_path, monkeypatch):
    monkeypatch.setattr(embedding, "ENGLISH_MODEL", str(save_text_model(tmp_path / "english")))
    monkeypatch.setattr(embedding, "MULTILINGUAL_MODEL", str(save_text_model(tmp_path / "other")))
    assert TextEmbedder.from_texts(["late parcel"]).name.endswith("english")
    monkeypatch.setattr(embedding, "MAX_ENGLISH_TOKENS_PER_WORD", 0.5)
    assert TextEmbedder.from_texts(["late parcel"]).name.endswith("other")


def test_a_failure_to_load_is_one_line(tmp_path, monkeypatch):
    with pytest.raises(TextModelError, match=r"\Acannot load the text model [^\n]+\Z"):
        TextEmbedder.from_texts([], str(tmp_path))
    monkeypatch.setitem(sys.modules, "model2vec", None)
    with pytest.raises(TextModelError, match=r"pip install 'drumlin\[text\]'"):
        TextEmbedder.from_texts([], str(tmp_path))


def test_keywords_are_those_of_the_topic():
    texts, topics = generate_tickets(300)
    groups = {
        topic: [text for text, item in zip(texts, topics, strict=True) if item == topic] for topic in range(3)
    }
    for topic, summary in summarize_texts(groups).items():
        assert set(summary.keywords) < set(TOPICS[topic])
        assert summary.example in groups[topic]
