"""Describes clusters by their text: a log message's template, or the keywords and an example of free text."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..fields import Schema
from ..fields.text_converters import TemplateConverter, decode_template_ids
from ..text.keywords import summarize_texts
from .field_profiles import FieldProfile
from .model import EventModel
from .sample import SampledRows

MAX_PHRASE_LENGTH = 200


class TextProfile(NamedTuple):
    phrase: str
    field: FieldProfile


def profile_texts(
    schema: Schema, model: EventModel, rows_by_cluster: Mapping[int, SampledRows]
) -> dict[int, TextProfile]:
    profiles = (
        _profile_free_text(".".join(schema.text_path), model, rows_by_cluster) if schema.text_path else {}
    )
    for field in schema.converted_fields:
        if isinstance(field.converter, TemplateConverter):
            template_model, templates = field.converter.model, field.converter.model.templates
            for cluster, rows in rows_by_cluster.items():
                codes = rows.values[:, field.slot : field.slot + 1].ravel()
                ids = map(template_model.resolve, decode_template_ids(codes[~np.isnan(codes)]).tolist())
                if texts := [templates[item] for item in ids if item in templates]:
                    profiles[cluster] = _profile_templates(field.name, texts, 1 - len(texts) / len(codes))
    return profiles


def _profile_templates(name: str, texts: list[str], missing_rate: float) -> TextProfile:
    """A cluster has several templates only under a coarser cut."""
    counts = Counter(texts)
    typical = counts.most_common(1)[0][0]
    phrase = _format_text(typical) or "(empty)"
    phrase += f", and {len(counts) - 1:,} more" * (len(counts) > 1)
    return TextProfile(phrase, FieldProfile(name, "template", phrase, 1.0, round(missing_rate, 4), typical))


def _profile_free_text(
    name: str, model: EventModel, rows_by_cluster: Mapping[int, SampledRows]
) -> dict[int, TextProfile]:
    texts_by_cluster = {
        cluster: [model.texts[number] for number in rows.event_numbers.tolist() if number in model.texts]
        for cluster, rows in rows_by_cluster.items()
    }
    profiles = {}
    for cluster, (keywords, example) in summarize_texts(texts_by_cluster).items():
        summary = ", ".join(keywords) or "no distinctive word"
        typical = _format_text(example) if model.options.keeps_examples else None
        missing_rate = 1 - len(texts_by_cluster[cluster]) / len(rows_by_cluster[cluster].values)
        profile = FieldProfile(name, "text", summary, 1.0, round(missing_rate, 4), typical)
        profiles[cluster] = TextProfile(f'{summary}, as in "{typical}"' if typical else summary, profile)
    return profiles


def _format_text(text: str) -> str:
    """Replace control characters with spaces, and keep the start of a long text."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return text if len(text) <= MAX_PHRASE_LENGTH else f"{text[: MAX_PHRASE_LENGTH - 1]}…"
