"""Format 1 to format 2. No function here modifies its argument."""

from .documents import migrate_document
from .model_states import migrate_model_state

__all__ = ["migrate_document", "migrate_model_state"]
