"""Reports as HTTP POSTs."""

from .destination import WebhookDestination, compute_signature

__all__ = ["WebhookDestination", "compute_signature"]
