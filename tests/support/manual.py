"""Reads the manual's pages: their examples, links and headings.

The word after a block's language says what the block is. A file's name saves it under that name. A shell
block runs unless it says `server` (it needs one, or starts one) or `checkout` (it is run in the checkout).
"""

import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

CHECKOUT = Path(__file__).parents[2]
PAGES = sorted(
    str(each.relative_to(CHECKOUT)) for pattern in ("*.md", "docs/*.md") for each in CHECKOUT.glob(pattern)
)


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


def spans(page):
    return [each.content for each in _inline(page) if each.type == "code_inline"]


def links(page):
    return [target for each in _inline(page) if (target := each.attrGet("href") or each.attrGet("src"))]


def anchors(page):
    """Each heading's anchor, as GitHub makes it."""
    tokens = _tokens(page)
    titles = [tokens[at + 1].content for at, each in enumerate(tokens) if each.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in titles]
