"""Extracts events from the envelopes and batches in which producers send them."""

from .unwrapper import EnvelopeUnwrapper

__all__ = ["EnvelopeUnwrapper"]
