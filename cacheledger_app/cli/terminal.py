"""Text that is safe to print."""


def escape_unprintable(text: str) -> str:
    """Control characters and direction marks are spelled out, so that none acts on the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
