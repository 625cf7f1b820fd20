"""Errors that a user can act on. Each message is one line that names the cause and the remedy."""


class DrumlinError(Exception):
    """The run cannot continue."""

    exit_code = 1


class InvalidInputError(DrumlinError):
    """The input has no events or fields that can be clustered."""


class UsageError(DrumlinError):
    """An option, an address or a name is invalid."""

    exit_code = 2


class UnknownClusterError(UsageError):
    """The model, or its cluster of that id, does not exist."""


class UnavailableError(DrumlinError):
    """A server or the disk is unreachable or full. A retry may succeed."""

    exit_code = 3

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        """`retry_after` is the wait, in seconds, that the server has asked for."""
        super().__init__(message)
        self.retry_after = retry_after


class RecordRejectedError(DrumlinError):
    """A destination is reachable, but refuses a record. A prompt retry would not succeed."""

    exit_code = 2


class IncompatibleStateError(DrumlinError):
    """The stored state does not match this run's input or settings. Nothing was overwritten."""

    exit_code = 4


class OutputClosedError(DrumlinError):
    """The reader of an output pipe has closed it, as `head` does."""

    exit_code = 141  # The status that a shell reports for SIGPIPE.


RESYNC_HINT = (
    "Nothing was changed: add --resync to keep the model and continue with the current input, "
    "or start a new model with another --name or `drumlin reset`"
)
