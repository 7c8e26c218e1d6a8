"""Where things outside the checkout are kept."""

import os
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cacheledger"


def shared_data():
    """The folder of public traces and vectors beside the checkout. Skips the test if it is absent."""
    folder = CHECKOUT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public traces and vectors are not at ../shared/data beside the checkout")
    return folder
