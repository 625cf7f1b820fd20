"""Turns a batch of messages into a batch of redacted events, one for each record that they hold."""

from .batch_unwrapper import BatchUnwrapper
from .preprocessor import BatchPreprocessor

__all__ = ["BatchPreprocessor", "BatchUnwrapper"]
