"""Errors, grouped by what the caller should do next. Each message is one line that a user can act on."""

MAX_MESSAGE_CHARS = 2000


class BadInput(ValueError):
    """What the user gave cannot be used, and nothing was changed. A command exits 2."""

    def __str__(self) -> str:
        """Shortens a very long message to its start and end, which give the location and the cause."""
        text, half = super().__str__(), MAX_MESSAGE_CHARS // 2
        return text if len(text) <= MAX_MESSAGE_CHARS else f"{text[: half - 1]}…{text[-half:]}"


class Forbidden(BadInput):
    """The caller lacks the right to see or do this."""


class NotFound(BadInput):
    """What the caller named does not exist."""


class CheckFailed(Exception):
    """Evidence failed verification, or work had to halt. A command exits 1."""


class Unavailable(Exception):
    """A database, broker or engine did not answer. The same call may work later."""
