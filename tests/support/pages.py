"""Runs the dashboards in this process with Streamlit's AppTest, to test a page's logic without a browser.

    page = open_page(ledger, "findings?entity=alpha")
    page.choose("Verdict", "Violation")
    assert page.rows("Each finding")[0]["Owner"] == "Alpha"

A label, title or link text is matched exactly if possible, and otherwise as a substring. Every action returns
after the page has been drawn again, and fails the test if the page raised an exception.

AppTest has no public way to open a page by its URL, choose an option by its label or get a download's
content. This module is the only place that uses its private attributes for those.
"""

import json
from datetime import date
from pathlib import Path
from typing import NamedTuple
from unittest import mock
from urllib.parse import parse_qs, urlencode, urlsplit
from xml.etree import ElementTree

from streamlit.components.v2.component_manager import BidiComponentManager
from streamlit.proto.WidgetStates_pb2 import WidgetState, WidgetStates
from streamlit.runtime.media_file_manager import MediaFileManager
from streamlit.runtime.memory_media_file_storage import MemoryMediaFileStorage
from streamlit.testing.v1 import AppTest
from streamlit.util import calc_hash

import dashboards
from dashboards import served_ledger
from dashboards.access import live_grants
from dashboards.components import author

_SCRIPT = Path(dashboards.__file__).with_name("app.py")
_TIMEOUT_S = 120
_BLOCK_TAGS = {"div", "p", "h2", "li", "tr", "td", "th", "dt", "dd", "summary", "pre"}


class Link(NamedTuple):
    text: str
    href: str
    aria_label: str


def open_page(ledger, url="", principal=live_grants.NO_LOGIN, name="ana"):
    """Opens a page such as "lineage?request=r1" in a new session. By default there is no login.

    `name` is the author's name that the browser remembers.
    """
    page = AppPage(ledger, principal, name)
    page.open(url)
    return page


def text_of(element):
    """The text of an HTML element on one line, without the icons that stand beside a verdict."""

    def pieces(node):
        if node.get("aria-hidden"):
            return
        space = " " if node.tag in _BLOCK_TAGS else ""
        yield space + (node.text or "")
        for child in node:
            yield from pieces(child)
            yield child.tail or ""
        yield space

    return " ".join("".join(pieces(element)).split())


def links_in(element):
    return [
        Link(text_of(anchor), anchor.get("href"), anchor.get("aria-label", ""))
        for anchor in element.iter("a")
    ]


class AppPage:
    """One browser tab. Assign to `principal` to change its user's rights from the next draw."""

    def __init__(self, ledger, principal, name="ana"):
        self.ledger, self.principal, self.name = ledger, principal, name
        self.history = []
        """The URL after each draw."""

    def open(self, url=""):
        """Loads a URL in a new session, as a browser does when it follows a link."""
        parts = urlsplit(url.removeprefix("./"))
        self.path = parts.path
        self.app = AppTest.from_file(_SCRIPT, default_timeout=_TIMEOUT_S)
        self.app._page_hash = calc_hash(self.path or "overview")
        self.app._bidi_component_manager = BidiComponentManager()  # Skips a scan of every installed package.
        self.app.query_params = parse_qs(parts.query)
        self._form_edits = {}
        self._run()

    def redraw(self):
        """Draws the page again in the same session, as its timer does when events arrive."""
        self._run()

    # Reading

    @property
    def url(self):
        return f"{self.path}?{urlencode(self.app.query_params, doseq=True)}".rstrip("?")

    @property
    def query(self):
        """The URL's query. A key that is repeated has a list."""
        return self.app.query_params

    @property
    def text(self):
        """All the text of the page, without the sidebar, charts and widgets."""
        plain = [
            each.value for each in self.app.main if each.type in ("title", "markdown", "caption", "code")
        ]
        return " ".join([*plain, text_of(self.html)])

    @property
    def source(self):
        """Everything that the last draw sent to the browser, shown or not. Search it for leaks."""
        return "\n".join(
            each.SerializeToString().decode(errors="replace") for each in self.app._last_run_msgs
        )

    @property
    def menu(self):
        """The titles of the entries that the sidebar offers."""
        return [each.value for each in self.app.sidebar.get("page_link")]

    @property
    def sibling_pages(self):
        """The titles of the pages of the open menu entry, if it has several."""
        return [each.value for each in self.app.main.get("page_link")]

    @property
    def notices(self):
        return [text_of(each) for each in self.html.iterfind(".//*[@role='status']")]

    @property
    def buttons(self):
        return [each.label for each in self.app.main if each.type in ("button", "download_button")]

    @property
    def tables(self):
        """The title of each table that has rows."""
        return [each.get("aria-label") for each in self.html.iter("table")]

    @property
    def figures(self):
        """The text of each figure with its unit, by the figure's key."""
        return {
            card.get("data-figure"): text_of(card[1]) for card in self.html.iterfind(".//*[@data-figure]")
        }

    @property
    def charts(self):
        """The Vega-Lite specification of each chart."""
        return [json.loads(each.proto.spec) for each in self.app.main.get("vega_lite_chart")]

    def by_class(self, css):
        """The HTML elements of a class, such as "cl-lead"."""
        return [each for each in self.html.iter() if css in each.get("class", "").split()]

    def texts(self, css):
        return [text_of(each) for each in self.by_class(css)]

    def table(self, title):
        """A table's HTML element."""
        return _match(title, [(each.get("aria-label"), each) for each in self.html.iter("table")], "table")

    def rows(self, title, part="tbody"):
        """A table's rows as dicts of text, by header. Its total rows are the part "tfoot"."""
        table = self.table(title)
        found = [*table.findall("thead/tr"), *table.findall(f"{part}/tr")]
        head, *body = ([text_of(cell) for cell in row] for row in found)
        return [dict(zip(head, row, strict=True)) for row in body]

    def row(self, title, *texts):
        """The HTML element of a table's first row that contains all these texts."""
        rows = self.table(title).findall("tbody/tr")
        found = [row for row in rows if all(text in text_of(row) for text in texts)]
        assert found, f"no row has {texts}, among {[text_of(row) for row in rows]}"
        return found[0]

    def links(self, within=None, to=""):
        """The links of the page, or of an element from `table`, `row` or `by_class`. `to` is a path."""
        found = links_in(self.html if within is None else within)
        return [link for link in found if not to or urlsplit(link.href).path == f"./{to}"]

    def widgets(self, *types):
        """The labels of the widgets of these AppTest types, such as "text_input"."""
        return [each.label for each in self.app.main if each.type in types]

    def widget(self, label, *types):
        """AppTest's own object, which has `value`, `options` and `disabled`."""
        types = types or (
            "selectbox",
            "multiselect",
            "radio",
            "checkbox",
            "text_input",
            "text_area",
            "date_input",
        )
        return _match(label, [(each.label, each) for each in self.app if each.type in types], "widget")

    def download(self, label=None, table=None):
        """The bytes of the download with this label, or of the CSV under the table with this URL name."""
        if table:
            button = self.app.download_button(f"download-{table}")
        else:
            button = self.widget(label, "download_button")
        return self._content(button)

    def downloads(self):
        """The content of each CSV and JSON download."""
        buttons = [each for each in self.app.download_button if "CSV" in each.label or "JSON" in each.label]
        return [self._content(button).decode("utf-8-sig") for button in buttons]

    # Acting. As in a browser, what is entered in a form reaches the page only when the form is submitted.

    def follow(self, link, within=None):
        """Follows one of `links()`, or the first link with this text."""
        if not isinstance(link, Link):
            link = _match(
                link,
                [(name, each) for each in self.links(within) for name in (each.text, each.aria_label)],
                "link",
            )
        self.open(link.href)

    def choose(self, label, option):
        """Picks an option of a menu by its text, or types a new one where the menu allows that."""
        menu = self.widget(label, "selectbox", "multiselect")
        if not (menu.proto.accept_new_options and not any(option in each for each in menu.options)):
            option = _match(option, [(each, each) for each in menu.options], "option")
        if menu.type == "multiselect":
            self._enter(menu, string_array_value={"data": [*menu.values, option]})
        else:
            self._enter(menu, string_value=option)

    def fill(self, label, value):
        """Enters text, or a `date` in a date field."""
        if isinstance(value, date):
            self._enter(self.widget(label, "date_input"), string_array_value={"data": [value.isoformat()]})
        else:
            self._enter(self.widget(label, "text_input", "text_area"), string_value=value)

    def tick(self, label):
        """Selects a radio button or a checkbox by its text."""
        radios = [(text, (each, {"string_value": text})) for each in self.app.radio for text in each.options]
        boxes = [(each.label, (each, {"bool_value": True})) for each in self.app.checkbox]
        widget, value = _match(label, radios + boxes, "radio button or checkbox")
        self._enter(widget, **value)

    def upload(self, label, name, content):
        """Gives a file to an upload field."""
        self.widget(label, "file_uploader").set_value((name, content, "application/octet-stream"))
        self._run()

    def open_tab(self, label):
        tabs = [(text, (each, text)) for each in self.app.get("button_group") for text in each.options]
        group, text = _match(label, tabs, "tab")
        self._enter(group, string_array_value={"data": [text]})

    def press(self, label, table=None):
        """Clicks a button. `table` is the URL name of the table whose "Next" or "Previous" is meant."""
        button = self.app.button(f"{label}-{table}") if table else self.widget(label, "button")
        assert not button.disabled, f"the button {label!r} is disabled"
        edits = self._form_edits.pop(button.form_id, {})
        self._run(*edits.values(), WidgetState(id=button.id, trigger_value=True))

    def search(self, text):
        """Uses the sidebar's search box."""
        self.fill("Search for a request", text)
        self.press("Search")

    def sort(self, title, header):
        """Clicks a column's header."""
        buttons = [(text_of(each), each) for each in self.table(title).iter("button")]
        query = _match(header, buttons, "sortable column").get("data-query")
        self.app.query_params = parse_qs(query.removeprefix("?"))
        self._run()

    def _enter(self, widget, **value):
        assert not widget.disabled, f"{widget.label!r} is disabled"
        state = WidgetState(id=widget.id, **value)
        if widget.form_id:
            self._form_edits.setdefault(widget.form_id, {})[widget.id] = state
        else:
            self._run(state)

    def _run(self, *changes):
        states = {each.id: each for each in (*self.app._tree.get_widget_states().widgets, *changes)}
        self._media = MediaFileManager(MemoryMediaFileStorage("/media"))
        with (
            mock.patch.object(served_ledger, "ledger", lambda: self.ledger),
            mock.patch.object(live_grants, "principal_of", lambda claims: self.principal),
            mock.patch.object(author, "remembered_name", lambda: self.name),
            mock.patch("streamlit.testing.v1.app_test.MediaFileManager", lambda storage: self._media),
        ):
            self.app._run(WidgetStates(widgets=states.values()))
        for error in self.app.exception:
            raise AssertionError("\n".join([f"{self.url} raised: {error.message}", *error.stack_trace]))
        self.history.append(self.url)
        bodies = [
            each.value for each in self.app.main.get("html") if each.value.startswith('<div class="cl"')
        ]
        self.html = ElementTree.fromstring(f"<main>{''.join(bodies)}</main>")

    def _content(self, button):
        assert not button.disabled, f"the download {button.label!r} is disabled"
        url = button.proto.url or self._media.execute_deferred(button.proto.deferred_file_id)
        return self._media._storage.get_file(url.rpartition("/")[2]).content


def _match(wanted, named, what):
    """The first of the (name, thing) pairs with exactly that name, or else with it in its name."""
    found = [thing for name, thing in named if name == wanted] or [
        thing for name, thing in named if wanted in name
    ]
    assert found, f"there is no {what} {wanted!r}, only {[name for name, _ in named]}"
    return found[0]
