"""Near misses: the ids and names that someone may have meant by what they typed.

Another number or serial letter is another id, not a near miss: `user-4` is no slip for `user-3`.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from string import ascii_lowercase, ascii_uppercase

_SEPARATORS = ("-", "_", ".", " ", "")
_SEPARATOR = re.compile(r"[\s_.\-\u2010-\u2015\u2212]+")
_LETTERS = re.compile(r"[^\W\d_]+")
_NUMBER = re.compile(r"\d+")
_LETTER_DIGIT_BORDER = re.compile(r"(?<=[^\W\d_])(?=\d)|(?<=\d)(?=[^\W\d_])")
_LOOKALIKES = {"o": "0", "O": "0", "l": "1I", "I": "1l", "0": "oO", "1": "lI"}
_PASTED_PUNCTUATION = " \"'`<>()[],;:.\u2018\u2019\u201c\u201d"
_MIN_WORD_LENGTH = 3
_MAX_NUMBER_WIDTH = 12


def id_variants(typed: str) -> dict[str, str]:
    """Maps each id that may have been meant to how it differs, the likeliest first.

    It is for ids that are held only as keyed digests, which can be tried but not compared.
    """
    variants: dict[str, str] = {}
    for difference, candidates in (
        ("its letter case", _cases(typed)),
        ("its Unicode form or accents", _each_case(_unicode_forms(typed))),
        ("its spaces or punctuation", _each_case(_punctuated(typed))),
        ("its leading zeros", _each_case(_padded(typed))),
        ("one character", (*_slips(typed), *_slips(typed.lower()))),
    ):
        for candidate in candidates:
            variants.setdefault(candidate, difference)
    return {each: how for each, how in variants.items() if each and each != typed}


def ids_named(typed: str, names: Mapping[str, str]) -> list[str]:
    """The ids whose display name is exactly this. `names` maps each id to its display name."""
    wanted = _normalized(typed)
    return sorted(key for key, name in names.items() if _normalized(name) == wanted)


def ids_resembling(typed: str, names: Mapping[str, str]) -> list[str]:
    """The ids that, or whose display names, differ from this by spelling or one slip, or contain it."""
    wanted = _folded(typed)
    if not wanted:
        return []
    if same := [key for key, name in names.items() if wanted in (_folded(key), _folded(name))]:
        return sorted(same)
    slips = {_folded(each) for each in _slips(typed.lower())}
    return sorted(
        key
        for key, name in names.items()
        if any(_folded(text) in slips or _has_word_starting(text, wanted) for text in (key, name))
    )


def _normalized(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _words(text: str) -> list[str]:
    plain = _NUMBER.sub(lambda number: number[0].lstrip("0") or "0", _without_accents(text).casefold())
    return re.findall(r"[^\W_]+", plain)


def _folded(text: str) -> str:
    """Drops case, accents and punctuation, but keeps `1.5` apart from `15`."""
    return re.sub(r"(?<!\d) | (?!\d)", "", " ".join(_words(text)))


def _has_word_starting(text: str, start: str) -> bool:
    if len(start) < _MIN_WORD_LENGTH:
        return False
    words = _words(text)
    tails = (_folded(" ".join(words[first:])) for first in range(len(words)))
    return any(
        tail.startswith(start) and not tail[len(start) - 1 : len(start) + 1].isdigit() for tail in tails
    )


def _without_accents(text: str) -> str:
    return "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))


def _cases(text: str) -> tuple[str, ...]:
    return text, text.lower(), text.upper(), text.capitalize(), text.title()


def _each_case(texts: Iterator[str]) -> list[str]:
    return [each for text in texts for each in _cases(text)]


def _unicode_forms(text: str) -> Iterator[str]:
    yield from (unicodedata.normalize(form, text) for form in ("NFC", "NFD", "NFKC"))
    yield _without_accents(text)
    yield re.sub(r"\d", lambda digit: str(int(digit[0])), text)


def _punctuated(text: str) -> Iterator[str]:
    yield from (f" {text}", f"{text} ", text.strip(_PASTED_PUNCTUATION))
    for separator in _SEPARATORS:
        yield _SEPARATOR.sub(separator, text)
        yield _SEPARATOR.sub(separator, _LETTER_DIGIT_BORDER.sub("-", text))
        for gap in (*_SEPARATOR.finditer(text), *_LETTER_DIGIT_BORDER.finditer(text)):
            yield text[: gap.start()] + separator + text[gap.end() :]


def _padded(text: str) -> Iterator[str]:
    for number in _NUMBER.finditer(text):
        for width in range(1, _MAX_NUMBER_WIDTH + 1):
            yield text[: number.start()] + number[0].lstrip("0").zfill(width) + text[number.end() :]


def _slips(text: str) -> Iterator[str]:
    """One letter missing, added, changed or swapped with the next, or one lookalike such as O for 0."""
    for word in _LETTERS.finditer(text):
        start, end = word.span()
        letters = ascii_uppercase if word[0].isupper() else ascii_lowercase
        if end - start >= _MIN_WORD_LENGTH - 1:
            yield from (text[:at] + each + text[at:] for at in range(start, end + 1) for each in letters)
        if end - start >= _MIN_WORD_LENGTH:
            yield from (
                text[:at] + each + text[at + 1 :] for at in range(start, end) for each in ("", *letters)
            )
            yield from (text[:at] + text[at + 1] + text[at] + text[at + 2 :] for at in range(start, end - 1))
    for at, character in enumerate(text):
        yield from (text[:at] + each + text[at + 1 :] for each in _LOOKALIKES.get(character, ""))
