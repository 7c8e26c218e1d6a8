"""Reads the manual's pages: their examples, links and headings.

The word after a block's language says what the block is. A file's name saves it under that name. A shell
block runs unless it says `server` (it needs one, or starts one) or `checkout` (it is run in the checkout).

A `console` block runs each line that starts with `$ `, and the lines under it must appear, in order, in what
the command prints. Spacing, times and random ids are ignored, lines may be left out, and `...` stands for any
text. `console varies` also ignores numbers, for figures that depend on the day when the demo was generated.
"""

import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).parents[2]
PAGES = sorted(
    str(each.relative_to(CHECKOUT)) for pattern in ("*.md", "docs/*.md") for each in CHECKOUT.glob(pattern)
)
TIME_OR_ID = re.compile(r"\d{4}-\d\d(-\d\d)?( \d\d:\d\d:\d\d)?|\b[0-9a-f]{12,}(-[0-9a-f]+)?\b")


class Block(NamedTuple):
    language: str
    tag: str
    text: str


def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((CHECKOUT / page).read_text(encoding="utf-8"))


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def blocks(page, language=None):
    fences = [
        (*each.info.partition(" ")[::2], each.content) for each in _tokens(page) if each.type == "fence"
    ]
    return [Block(*each) for each in fences if language in (None, each[0])]


def transcript(block):
    """Each command of a shell or console block, with the output that is shown for it."""
    if block.language == "sh":
        return [(line, "") for line in block.text.splitlines()]
    if block.language == "console":
        return [each.partition("\n")[::2] for each in re.split(r"^\$ ", block.text, flags=re.M)[1:]]
    return []


def first_missing_line(shown, printed, *, numbers_vary=False):
    """The first line of the shown output that the command did not print in that order, or None."""

    def normalised(text):
        text = TIME_OR_ID.sub("#", " ".join(text.split()))
        return re.sub(r"\d[\d,.]*", "#", text) if numbers_vary else text

    printed, position = normalised(printed), 0
    for line in shown.splitlines():
        if line.strip() in ("", "..."):
            continue
        pattern = ".*?".join(re.escape(each) for each in normalised(line).split("..."))
        found = re.compile(rf"(?<!\S){pattern}(?!\S)").search(printed, position)
        if not found:
            return line
        position = found.end()
    return None


def spans(page):
    return [each.content for each in _inline(page) if each.type == "code_inline"]


def links(page):
    return [target for each in _inline(page) if (target := each.attrGet("href") or each.attrGet("src"))]


def anchors(page):
    """Each heading's anchor, as GitHub makes it."""
    tokens = _tokens(page)
    titles = [tokens[at + 1].content for at, each in enumerate(tokens) if each.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in titles]
