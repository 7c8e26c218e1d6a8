"""Finds how much of each located part of a prompt is an approved public prompt."""

from collections.abc import Container, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from cacheledger.core.public_prompts import PublicPromptIndex, is_blank
from cacheledger.engine.frontend.boundaries import LocatedPart


class ApprovedPrefix(NamedTuple):
    characters: int = 0
    """How many of the part's first characters are approved."""
    whole: bool = False
    """The part is an approved tool set, or has only white space after its approved characters."""


def find_approved_prefixes(
    located: Sequence[LocatedPart],
    public_prompts: PublicPromptIndex,
    tools: Any,
    signed_messages: Container[object],
) -> list[ApprovedPrefix]:
    """Returns one result for each part. Text that the template rewrote is never approved.

    Nothing is public after a private part, so the search ends at the first part that only an approval
    could have made public. Policy may do so for a system prompt or tools, and a label for `signed_messages`.
    """
    found: list[ApprovedPrefix] = []
    runs = groupby(located, lambda each: (each.part.message, each.text_at is not None))
    for (message, unchanged), run in runs if public_prompts else ():
        parts = [each.part for each in run]
        if unchanged:
            ends = public_prompts.approved_ends([part.text for part in parts])
            found += (
                ApprovedPrefix(end, end > 0 and is_blank(part.text, end))
                for part, end in zip(parts, ends, strict=True)
            )
        else:
            whole = message == "tools" and public_prompts.approves_tools(tools)
            found += [ApprovedPrefix(whole=whole)] * len(parts)
        if not (found[-1].whole or parts[-1].type in ("system", "tools") or message in signed_messages):
            break
    return found + [ApprovedPrefix()] * (len(located) - len(found))
