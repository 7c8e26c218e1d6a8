"""Errors, sorted by the caller's next move. Each message is one line that a user can act on."""


class BadInput(ValueError):
    """What the user gave cannot be used, and nothing was changed. A command exits 2."""


class CheckFailed(Exception):
    """Evidence did not hold, or work had to halt. A command exits 1."""


class Unavailable(Exception):
    """A database, broker or engine did not answer. The same call may work later."""
