"""`cacheledger dashboard` as a child process, and ways to use its pages that never race with a draw.

A page's timer can start a draw at any moment, which a test would take for the answer to its own click, and
which voids a download under way. So the timer is held, and a page draws only when a test makes it.
"""

import os
import signal
import sys
import time
from contextlib import contextmanager, nullcontext

from playwright.sync_api import expect

from dashboards.page_frame import POLL_INTERVAL_S
from tests.support.browser import TIMEOUT_MS
from tests.support.servers import Server, free_ports

_SETTLED = """since => {
    const mark = document.querySelector('.cl-drawn');
    if (document.querySelector('.stException')) throw new Error('the page failed; see dashboard.log');
    return mark && mark.dataset.at !== since
        && window.cacheledgerSorts && document.fonts.status === 'loaded'
        && document.querySelector('[data-test-script-state=notRunning]')
        && !document.querySelector('[data-testid=stSkeleton], [data-stale=true]')
        && [...document.querySelectorAll('.stVegaLiteChart')].every(chart => chart.querySelector('svg'));
}"""
_HOLD_TIMER = """(period => {
    if (window.heldTimers) return;
    const held = window.heldTimers = new Map(), {setInterval: start, clearInterval: stop} = window;
    window.setInterval = (work, ms, ...rest) => {
        const id = start(ms === period ? () => {} : work, ms, ...rest);
        if (ms === period) held.set(id, work);
        return id;
    };
    window.clearInterval = id => { held.delete(id); stop(id); };
})"""
_TWO_FRAMES = "async () => { for (const _ of [1, 2]) await new Promise(requestAnimationFrame); }"


class DashboardServer(Server):
    def __init__(self, home, launcher=("-m", "cacheledger"), live=False):
        """`live` lets the timer run, for a test that only watches the page notice something."""
        super().__init__(home.folder.parent / "dashboard.log")
        self.home, self.launcher, self.live = home, launcher, live
        [self.port] = free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        self.launch(
            [
                sys.executable,
                *self.launcher,
                "dashboard",
                "--home",
                self.home.folder,
                "--port",
                str(self.port),
            ],
            lambda: self.url in self.log.read_text(),
            env=os.environ | variables_of(self.home),
        )
        return self

    def __exit__(self, *_):
        self.end(signal.SIGTERM)

    def open(self, page, path=""):
        """Returns once the page is drawn to its end, even if all it shows is a message."""
        page.set_default_timeout(TIMEOUT_MS)
        if not self.live:
            page.add_init_script(f"{_HOLD_TIMER}({POLL_INTERVAL_S * 1000})")
        page.goto(f"{self.url}/{path}")
        settle(page)


def variables_of(home):
    urls = {"HOME": home.folder, "DATABASE_URL": home.database_url, "KAFKA_URL": home.kafka_url}
    return {f"CACHELEDGER_{name}": str(value or "") for name, value in urls.items()}


def settle(page, since=None):
    """Waits for a whole draw, later than the one marked `since`, with every widget loaded."""
    page.wait_for_function(_SETTLED, arg=since, polling=50, timeout=TIMEOUT_MS)


@contextmanager
def redrawn(page):
    """What is done inside must make the page draw again. Returns when it has."""
    settle(page)
    since = page.locator(".cl-drawn").get_attribute("data-at")
    yield
    settle(page, since)


def catch_up(page):
    """Fires the held timer once, after the ledger has grown. Returns when the page has drawn again."""
    with redrawn(page):
        time.sleep(POLL_INTERVAL_S / 2)  # The server ignores a tick that comes sooner after a draw.
        page.wait_for_function("heldTimers.size > 0", polling=50)
        page.evaluate("heldTimers.forEach(work => work())")


def choose(page, label, option):
    """Picks from a menu of one or of several choices. `label` and `option` may be part of the name."""
    box = _ready(page, page.get_by_role("combobox", name=label))
    many = box.evaluate("box => !!box.closest('.stMultiSelect')")
    before = box.input_value()
    open_menu(page, label)
    wanted = page.get_by_role("option", name=option)
    if isinstance(option, str):
        if not wanted.count():  # A long menu holds only the options in view.
            box.fill(option)
        expect(wanted.first).to_be_visible()
        exact = page.get_by_role("option", name=option, exact=True)
        wanted = exact if exact.count() else wanted.first
    text = wanted.inner_text()
    with nullcontext() if _in_form(box) or text == before else redrawn(page):
        wanted.click()
    if many:
        page.keyboard.press("Escape")
    else:
        expect(box).to_have_value(text)
    expect(page.get_by_role("listbox")).to_have_count(0)


def open_menu(page, label):
    """A click may itself scroll the page, which closes the menu. The next one then finds the page still."""
    box = _ready(page, page.get_by_role("combobox", name=label))
    for _ in range(10):
        box.click()
        page.evaluate(_TWO_FRAMES)
        if box.get_attribute("aria-expanded") == "true":
            break
        box.blur()
    expect(page.get_by_role("option").first).to_be_visible()


def fill(page, label, text):
    """Types into a field. Outside a form it also enters the text, and waits for the page to answer."""
    box = _ready(page, page.get_by_role("textbox", name=label))
    with nullcontext() if _in_form(box) or box.input_value() == text else redrawn(page):
        box.fill(text)
        box.blur()
    expect(box).to_have_value(text)


def press(page, name, within=None):
    """Clicks the button of exactly this name, and waits for the page to answer."""
    button = _ready(page, (within or page).get_by_role("button", name=name, exact=True))
    with redrawn(page):
        button.click()


def pick(page, label):
    """Clicks a radio button, a checkbox or a tab, by its exact label."""
    option = _ready(
        page, page.get_by_test_id("stMain").locator("label, button").get_by_text(label, exact=True)
    )
    with nullcontext() if _in_form(option) else redrawn(page):
        option.click()


def upload(page, name, content):
    """Gives a file to the page's one upload field. Returns when the page has drawn with it."""
    with redrawn(page), page.expect_response(lambda response: "upload_file" in response.url):
        page.locator("input[type=file]").set_input_files(
            {"name": name, "mimeType": "text/plain", "buffer": content}
        )


def open_task(page, *titles):
    """Follows an entry of the menu, and then any of its pages."""
    for title, part in zip(titles, ("stSidebar", "stMain"), strict=False):
        follow(
            page,
            page.get_by_test_id(part).get_by_test_id("stPageLink-NavLink").get_by_text(title, exact=True),
        )


def search(page, text):
    _ready(page, page.get_by_role("textbox", name="Search for a request")).fill(text)
    press(page, "Search")


def follow(page, link):
    """Clicks a link, given as a locator or by name, and waits for the page that it leads to."""
    link = _ready(page, page.get_by_role("link", name=link) if isinstance(link, str) else link)
    with redrawn(page):
        link.click()


def download(page, name, within=None):
    """The bytes that a download button gives."""
    button = _ready(page, (within or page).get_by_role("button", name=name))
    with page.expect_download(timeout=TIMEOUT_MS) as started:
        button.click()
    return started.value.path().read_bytes()


def _ready(page, target):
    """A scroll's event comes a frame late and closes any menu, so it must be over before the click."""
    settle(page)
    target.evaluate("target => target.scrollIntoView({block: 'center', behavior: 'instant'})")
    page.evaluate(_TWO_FRAMES)
    return target


def _in_form(target):
    return target.evaluate("target => !!target.closest('.stForm')")


def table(page, name):
    return page.get_by_role("table", name=name)


def rows(page, name):
    """A table's rows as dicts by header, without the icons that stand beside a verdict."""
    return table(page, name).evaluate("""table => {
        const text = cell => {
            const copy = cell.cloneNode(true);
            copy.querySelectorAll('[aria-hidden]').forEach(icon => icon.remove());
            return copy.textContent;
        };
        const [head, ...body] = [...table.rows].map(row => [...row.cells].map(text));
        return body.map(row => Object.fromEntries(row.map((cell, index) => [head[index], cell])));
    }""")


def figure(page, key):
    return page.locator(f"[data-figure={key}] .cl-value")
