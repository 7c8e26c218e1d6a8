"""Makes the README's pictures from the demo: `make screenshots`."""

import io
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from cacheledger.clock import now_ms
from cacheledger.home import Home
from cacheledger_app.demo.loader import load_demo
from ledger.ledger import Ledger
from tests.support.browser import VIEWPORT, chromium
from tests.support.dashboard import DashboardServer

FOLDER = Path(__file__).parents[2] / "docs" / "images"
PICTURES = {
    "overview": ("", "light"),
    "exposures": ("exposures", "light"),
    "lineage": ("lineage?request=lost-salt-2", "dark"),
}


def save_pictures(dashboard, page):
    for name, (path, theme) in PICTURES.items():
        page.emulate_media(color_scheme=theme)
        dashboard.open(page, path)
        page.evaluate("document.fonts.ready")
        picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
        small = picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        small.save(FOLDER / f"{name}.png", optimize=True)
        print(FOLDER / f"{name}.png")


def main():
    FOLDER.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch:
        home = Home(Path(scratch) / "home")
        with Ledger(home) as ledger:
            load_demo(ledger, now_ms())
        with DashboardServer(home) as dashboard, chromium() as browser:
            save_pictures(dashboard, browser.new_page(viewport=VIEWPORT))


if __name__ == "__main__":
    main()
