"""Headless Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

HOW_TO_GET = "put Chromium on the PATH (apt-get install chromium)"
VIEWPORT = {"width": 1280, "height": 900}
TIMEOUT_MS = 90_000
"""Only a failure waits this long."""


def executable():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT_MS)

    quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable(), args=quiet) as browser,
    ):
        yield browser
