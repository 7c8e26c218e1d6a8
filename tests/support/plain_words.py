"""The words that a compliance officer, or someone in finance, should never need."""

import re

_TECHNICAL = "boot|replica|salt|spool|tombstone|projection|vault|act|handle|consumer|Ended with its process"
_WORDS = {
    "compliance": _TECHNICAL,
    "finance": f"{_TECHNICAL}|meter|population|route|write premium|uncalibrated(?:_tokens)?",
}
_COMMAND = r"`cacheledger [a-z]+|(?<![\w-])--[a-z]{2,}"


def jargon_in(text, right):
    """Each such word, command or flag, with the text around it."""
    found = re.finditer(rf"(?<![\w/-])(?:{_WORDS[right]})s?(?![\w/-])|{_COMMAND}", text, re.IGNORECASE)
    return [text[max(each.start() - 40, 0) : each.end() + 40] for each in found]
