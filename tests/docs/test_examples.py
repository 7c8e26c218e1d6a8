"""The manual's examples run as they stand, a page at a time. Its client code runs with the SGLang tests."""

import gzip
import json
import re
import shlex
import shutil
import subprocess
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import pytest

from cacheledger.core.entries import Entry
from cacheledger.core.policy.parser import parse_policy
from dashboards.access.file import read_access
from ledger.services.alerts.destinations import read_destinations
from tests.support.command import answer, run
from tests.support.manual import PAGES, blocks, first_missing_line, transcript

ON_THE_DEMO = [
    f"docs/{each}.md"
    for each in ("concepts", "compliance", "finance", "providers", "engineering", "downloads", "formats")
]
ON_A_NEW_HOME = ["README.md", "docs/sglang.md", "docs/identity.md", "docs/policy.md", "docs/operations.md"]
RUN_TAGS = ("", "varies")
OPENING = "effective = 2026-01-01\n[jurisdictions.ae]\n"


class Reader:
    """Follows a page as its reader would, with their own dates and ids in place of the page's."""

    def __init__(self, home):
        self.home, self.last_id, self.commands = home, None, 0

    def follow(self, page):
        for block in blocks(page):
            if "." in block.tag:
                Path(block.tag).write_text(self.dated(block.text))
            elif block.tag in RUN_TAGS:
                for line, shown in transcript(block):
                    printed = self.enter(self.dated(line))
                    missing = first_missing_line(shown, printed, numbers_vary=block.tag == "varies")
                    assert missing is None, f"`{line}` no longer prints\n{missing}\nIt prints:\n{printed}"

    def dated(self, text):
        today = datetime.now(UTC).date()
        last_month = today.replace(day=1) - timedelta(days=1)
        return text.replace("2026-07", f"{last_month:%Y-%m}").replace(
            "2027-03-31", f"{today + timedelta(90)}"
        )

    def enter(self, line):
        program, *words = shlex.split(line, comments=True)
        if program != "cacheledger":
            return subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout
        words, saved = (words[:-2], words[-1]) if ">" in words else (words, None)
        result = run(self.home, *map(self.filled, words))
        if found := re.search(r"^(?:Hold|Pause) (\d+)", result.stdout, re.M):
            self.last_id = found[1]
        self.commands += 1
        if saved:
            assert result.stdout_bytes, line
            Path(saved).write_bytes(result.stdout_bytes)
        return result.output

    def filled(self, word):
        match word:
            case "CASE":
                return answer(self.home, "case", "list")["cases"][0]["case"]
            case "ID":
                return self.last_id
            case "INDEX":
                with gzip.open("qanat.pack", "rt") as pack:
                    return next(line.split()[1] for line in pack if line.startswith("entry "))
        return word


@pytest.mark.parametrize("page", ON_THE_DEMO + ON_A_NEW_HOME)
def test_a_pages_commands_run(page, home, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CACHELEDGER_HOME", str(home.folder))
    if page in ON_THE_DEMO:
        shutil.copytree(request.getfixturevalue("demo_ledger").home.folder, home.folder)
    reader = Reader(home)
    reader.follow(page)
    assert reader.commands


def test_no_other_page_has_commands_to_run():
    for page in set(PAGES) - {*ON_THE_DEMO, *ON_A_NEW_HOME}:
        lines = [line for each in blocks(page) if each.tag in RUN_TAGS for line, _ in transcript(each)]
        assert not [line for line in lines if "cacheledger " in line]


@pytest.mark.parametrize(
    ("shown", "numbers_vary", "missing"),
    [
        ("Requests 1,200\n\n...\nLast  2026-07-01 09:00:00 UTC", False, None),
        ("Requests ... USD", False, None),
        ("Requests 1,20", False, "Requests 1,20"),
        ("Requests 1,300", True, None),
        ("Calls 1,200", True, "Calls 1,200"),
        ("Cost 3.50 USD\nRequests 1,200", False, "Requests 1,200"),
    ],
)
def test_stale_output_is_noticed(shown, numbers_vary, missing):
    printed = "Requests   1,200\nCost   3.50 USD\nLast   2027-01-05 14:00:00 UTC\n"
    assert first_missing_line(shown, printed, numbers_vary=numbers_vary) == missing


@pytest.mark.parametrize("block", [each for page in PAGES for each in blocks(page, "toml")])
def test_toml_is_read_by_its_own_parser(block, home, monkeypatch):
    monkeypatch.setenv("CACHELEDGER_CLIENT_SECRET", "s" * 32)
    monkeypatch.setenv("CACHELEDGER_COOKIE_SECRET", "s" * 32)
    file = home.folder / (block.tag or "part.toml")
    file.parent.mkdir(exist_ok=True)
    file.write_text(block.text.replace("whsec_...", "whsec_" + "c2VjcmV0" * 6))
    file.chmod(0o600)
    match block.tag:
        case "access.toml":
            assert read_access(file).grants
        case "alerts.toml":
            assert set(read_destinations(home)) == set(tomllib.loads(block.text))
        case "policy.toml":
            parse_policy(block.text)
        case _:
            assert (
                parse_policy(OPENING + block.text)[0] != parse_policy(OPENING)[0] or "defaults" in block.text
            )


def test_the_entry_shown_is_an_entry():
    (block,) = blocks("docs/formats.md", "json")
    entry = msgspec.json.decode(block.text, type=Entry)
    assert json.loads(msgspec.json.encode(entry)) == json.loads(block.text)


def test_the_page_shown_is_a_view():
    (block,) = blocks("docs/architecture.md", "python")
    names = {}
    exec(block.text, names)
    assert names["VIEW"].draw is names["draw"]
