"""`cacheledger dashboard` as a child process, and ways to read its pages."""

import os
import signal
import sys

from tests.support.servers import Server, free_ports


class Dashboard(Server):
    def __init__(self, home, launcher=("-m", "cacheledger")):
        super().__init__(home.folder.parent / "dashboard.log")
        self.home, self.launcher = home, launcher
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
            env=os.environ | {"CACHELEDGER_DATABASE_URL": self.home.database_url or ""},
        )
        return self

    def __exit__(self, *_):
        self.end(signal.SIGTERM)

    def open(self, page, path=""):
        """Returns once the page is drawn to its end."""
        page.goto(f"{self.url}/{path}")
        page.get_by_text("Definitions", exact=True).wait_for()


def table(page, name):
    return page.get_by_role("table", name=name)


def rows(page, name):
    """A table's rows as dicts by header, without the signs that stand beside a verdict."""
    return table(page, name).evaluate("""table => {
        const text = cell => {
            const copy = cell.cloneNode(true);
            copy.querySelectorAll('[aria-hidden]').forEach(sign => sign.remove());
            return copy.textContent;
        };
        const [head, ...body] = [...table.rows].map(row => [...row.cells].map(text));
        return body.map(row => Object.fromEntries(row.map((cell, index) => [head[index], cell])));
    }""")


def figure(page, key):
    return page.locator(f"[data-figure={key}] .cl-value")
