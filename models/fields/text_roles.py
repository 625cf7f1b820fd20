"""Finds the field that holds log messages, or else the free text that is to be embedded."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ..text.embedding import TextEmbedder
from .field import NUMERIC_ROLES, Field, Role
from .flattening import Path
from .name_hints import split_name
from .number_roles import MAX_CODE_VALUES
from .options import FieldOptions
from .role_inference import MIN_CONFORMING_FRACTION, infer_field
from .text_converters import EmbeddingConverter, TemplateConverter
lazy from ..text.message_detection import are_log_messages, are_natural_language, has_message_name

MIN_MESSAGE_WORDS = 4  # In a field that is not named like a message, and is not the only usable one.
MIN_EMBEDDING_WIDTH = 8  # The components of a narrower vector may have a meaning of their own.
MAX_LOG_FIELDS = (
    32  # Wider events are told apart by their keys, and their message only restates their fields.
)
_LEVEL_WORDS = frozenset({"level", "levelname", "lvl", "pid"})  # Only a log has such a field.
_NOT_MESSAGE_WORDS = frozenset({"agent", "ua", "useragent", "address", "title", "name"})


def assign_text_roles(
    fields: list[Field], values: Mapping[Path, list[Any]], event_count: int, options: FieldOptions
) -> list[Field]:
    """Return `fields`, with a template or an embedding for those that need one."""
    usable = [field for field in fields if field.converter and _is_varying(values[field.path])]
    is_wide = len(fields) > MAX_LOG_FIELDS and len(usable) > 1
    texts_by_path = {
        field.path: texts
        for field in fields
        if (field.is_forced or not is_wide)
        and field.assigned_role in (Role.TEXT, Role.IDENTIFIER, Role.CATEGORY)
        and options.roles.get(field.name, Role.TEXT) == Role.TEXT
        and field.name not in (options.id_field, options.time_field)
        and len(texts := _filter_texts(values[field.path]))
        >= MIN_CONFORMING_FRACTION * len(values[field.path])
        and texts
    }
    candidates = [field for field in fields if field.path in texts_by_path]
    candidates.sort(
        key=lambda field: (not has_message_name(field.path), -_count_spaces(texts_by_path[field.path]))
    )
    replacements: dict[Path, Field] = {}
    has_template = any(field.assigned_role is Role.TEMPLATE for field in fields)
    for field in candidates:
        texts, others = texts_by_path[field.path], [other for other in usable if other is not field]
        is_alone = not (others or replacements or has_template)
        is_message = not has_template and field.name not in options.roles
        if is_message and _holds_log_messages(field, texts, others, len(texts) / event_count, fields):
            replacements[field.path] = Field(
                field.path, Role.TEMPLATE, "log messages", TemplateConverter.from_messages(texts)
            )
            has_template = True
        elif (field.is_forced or (is_alone and field.name not in options.roles)) and _holds_free_text(
            field, texts
        ):
            embedder = TextEmbedder.from_texts(texts, options.text_model)
            evidence = f"free text, embedded with {embedder.name}"
            replacements[field.path] = Field(field.path, Role.VECTOR, evidence, EmbeddingConverter(embedder))
    return [replacements.get(field.path, field) for field in fields]


def find_text_path(fields: Collection[Field]) -> Path | None:
    """Return the path of the embedded field, or else of a text field beside an embedding."""
    widths = [field.converter.width for field in fields if field.converter]
    texts = sorted(
        (field for field in fields if field.role is Role.TEXT), key=lambda field: not field.converter
    )
    return texts[0].path if texts and max(widths, default=0) >= MIN_EMBEDDING_WIDTH else None


def _holds_log_messages(
    field: Field, texts: list[str], others: list[Field], coverage: float, fields: list[Field]
) -> bool:
    """`others` are the other usable fields, and `coverage` is the share of events that have this one."""
    if others and (coverage < 0.5 or len(fields) > MAX_LOG_FIELDS):
        return False
    has_numbers = any(other.assigned_role in NUMERIC_ROLES for other in others)
    has_variety, spaces = len(set(texts)) > MAX_CODE_VALUES, _count_spaces(texts) / len(texts)
    if has_message_name(field.path):
        is_sentence = spaces >= 0.5 or not others
        has_level = any(split_name(other.path)[-1] in _LEVEL_WORDS for other in fields)
        return (
            is_sentence and (has_variety or not has_numbers) and (has_level or are_log_messages(texts, True))
        )
    if not has_variety or has_numbers or split_name(field.path)[-1] in _NOT_MESSAGE_WORDS:
        return False
    return spaces >= (MIN_MESSAGE_WORDS - 1 if others else 1) and are_log_messages(texts, False)


def _holds_free_text(field: Field, texts: list[str]) -> bool:
    """A field named in `features` is a category even if its values seldom repeat, so it is inferred again."""
    is_mostly_unique = infer_field(field.path, texts).assigned_role in (Role.TEXT, Role.IDENTIFIER)
    return is_mostly_unique and are_natural_language(texts)


def _filter_texts(values: Sequence[Any]) -> list[str]:
    return [value for value in values if isinstance(value, str)]


def _count_spaces(texts: list[str]) -> int:
    return "".join(texts).count(" ")


def _is_varying(values: Sequence[Any]) -> bool:
    return values.count(values[0]) < len(values)
