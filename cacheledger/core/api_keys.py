"""The form of an API key, and the digest that stands for it in the ledger and on engines."""

from hashlib import sha256

KEY_PREFIX = "clk_"
KEY_BYTES = 24
KEY_PATTERN = rf"{KEY_PREFIX}[0-9a-f]{{{2 * KEY_BYTES}}}"


def format_api_key(random_bytes: bytes) -> str:
    return KEY_PREFIX + random_bytes.hex()


def api_key_digest(key: str) -> str:
    """A key is 192 random bits, so a plain, fast hash is enough to keep it from being guessed."""
    return sha256(key.encode(errors="replace")).hexdigest()
