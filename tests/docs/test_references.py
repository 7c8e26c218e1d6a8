"""Every link, command, flag, variable and path that the manual names is there."""

import re
import shlex

import pytest
import typer

from cacheledger_app.cli.main import app
from tests.support.manual import CHECKOUT, PAGES, anchors, blocks, links, spans, transcript

PACKAGES = (
    "benchmarks",
    "cacheledger",
    "cacheledger_app",
    "dashboards",
    "examples",
    "ingest",
    "ledger",
    "sglang_hooks",
    "tests",
    "vllm_hooks",
)


@pytest.fixture(scope="module")
def source():
    files = [each for package in PACKAGES for each in (CHECKOUT / package).rglob("*.py")]
    others = [CHECKOUT / "Makefile", CHECKOUT / "compose.yaml", *CHECKOUT.glob("scripts/*-install")]
    return "\n".join(each.read_text(encoding="utf-8") for each in (*files, *others))


def quoted(page):
    """The code in the page's text, and each command of its shell and console blocks."""
    return [*spans(page), *(line for block in blocks(page) for line, _ in transcript(block))]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    assert len(set(anchors(page))) == len(anchors(page)), "two headings share an anchor"
    for link in links(page):
        if not link.startswith("https://"):
            path, _, anchor = link.partition("#")
            target = (CHECKOUT / page).parent / path if path else CHECKOUT / page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert {each for each in PAGES if each.startswith("docs/")} <= set(links("README.md"))


def test_the_code_names_only_pages_that_exist(source):
    assert set(re.findall(r"docs/[\w-]+\.md", source)) <= set(PAGES)


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_their_flags_exist(page):
    top = typer.main.get_command(app)
    for line in quoted(page):
        found = re.match(r"(?:\w+=\S+ )*(cacheledger )?((\S*).*)", line)
        if not (found[1] or top.get_command(typer.Context(top), found[3])) or " = " in line:
            continue
        command, words = top, shlex.split(found[2], comments=True)
        while words and hasattr(command, "get_command") and not words[0].startswith("-"):
            command = command.get_command(typer.Context(command), words.pop(0))
            assert command, line
        flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert {each for each in words if each.startswith("--")} <= flags | {"--help"}, line


@pytest.mark.parametrize("page", PAGES)
def test_variables_paths_and_make_targets_exist(page, source):
    for line in quoted(page):
        for name in re.findall(r"\bCACHELEDGER_\w+", line):
            assert name in source or f'_variable("{name.removeprefix("CACHELEDGER_")}")' in source, name
        for path in re.findall(rf"^(?:{'|'.join(PACKAGES)})/[a-z_/.]*$", line):
            assert (CHECKOUT / path).exists(), path
        for target in re.findall(r"^make ([a-z-]+)", line):
            assert f"\n{target}:" in source, target
