"""Detection and redaction of secrets and personal data, by field name and by value."""

from .redactor import Redactor
from .text import MARKER_PREFIX, REASONS_BY_MARKER, REDACTED, redact_text

__all__ = ["MARKER_PREFIX", "REASONS_BY_MARKER", "REDACTED", "Redactor", "redact_text"]
