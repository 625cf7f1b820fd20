"""Model names. Under `--by`, each key's model is named `NAME:KEY`."""

from urllib.parse import quote, unquote

DEFAULT_KEY = ""  # The key of a model without `--by`. With `--by`, it counts the events that have no key.


def join_model_name(name: str, key: str) -> str:
    """Return the name of the model of `key`, escaped so that it is a valid URL path segment."""
    if key == DEFAULT_KEY:
        return name
    return f"{name}:{quote(key, safe='@').replace('~', '%7E').replace('%', '~')}"


def split_model_name(qualified_name: str) -> tuple[str, str]:
    """The inverse of `join_model_name`."""
    name, _, key = qualified_name.partition(":")
    return name, unquote(key.replace("~", "%"))
