"""Redacts each batch as it is read, so that no later stage can store or publish a sensitive value."""

from .batch_redactor import BatchRedactor
from .card_ids import CardIdDetector

__all__ = ["BatchRedactor", "CardIdDetector"]
