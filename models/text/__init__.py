"""Models of text: templates of log messages, and embeddings of free text."""

lazy from .template_clusterer import TemplateClusterer

__all__ = ["TemplateClusterer"]
