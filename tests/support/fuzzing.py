"""Damages valid inputs from a seed. FUZZ_ROUNDS multiplies the cases, and FUZZ_SEED selects other ones."""

import json
import os
import random
import re
import traceback
from collections import Counter

from cacheledger.core.errors import MAX_MESSAGE_CHARS

NUMBERS = [
    *(str(2**bits + step) for bits in (16, 25, 31, 32, 40, 53, 63, 64) for step in (-1, 0)),
    *("0", "1", "2", "-1", "-0", "0.5", "1.0", "1e3", "1e18", "1e308", "1e999", "1e-999", "NaN", "Infinity"),
    *("253370764799999", "253370764800000", str(-(2**63)), "9" * 300, "9" * 5000),
]
TEXTS = [
    *("", " ", "\0", "\n", "'", '"', "\\", "%s{0}$x", "../x", "=1+1", "\ud800", "\u202e", "😀", "٣", "²"),
    *("nan", "inf", "-inf", "null", "1e999", "9" * 256, "x" * 256, "x" * 257, "x" * 70_000),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "9998-12-31", "1969-12-31", "2026-02-30"),
    *("\u0130" * 256, "\u0958" * 256, "ß" * 256),  # They grow in lower case, composed, and folded.
]
NESTED = ["[" * 5000 + "]" * 5000, '{"a":' * 5000 + "1" + "}" * 5000, "[" * 400 + "]" * 400]
_JSON = [*NUMBERS, *map(json.dumps, TEXTS + NUMBERS), *NESTED, "null", "true", "[]", "{}", "[null]", "[[]]"]
_PLACEHOLDER = "<hole>"
_WORD = re.compile(r'"[^"\n]*"|[\w.:+-]+')


def damaged_bytes(rng, data):
    """Flips, cuts, repeats or inserts, once or a few times."""
    for _ in range(rng.choice((1, 1, 2, 5))):
        start = rng.randint(0, len(data))
        end = start + rng.choice((0, 1, 1, 2, 8, 64))
        piece = data[start:end]
        new = rng.choice(
            (
                b"",
                piece * rng.choice((2, 3, 50)),
                rng.randbytes(len(piece)),
                bytes(each ^ 1 << rng.randrange(8) for each in piece),
                rng.choice((b"\0", b"\xff", b"\r", b"\n", b'"', b"\xef\xbb\xbf", b"\xed\xa0\x80")),
            )
        )
        data = data[:start] + new + (data[end:] if rng.random() < 0.9 else b"")
    return data


def damaged_json(rng, value):
    """JSON with one value replaced, dropped, repeated or added, or else with damaged bytes."""
    if rng.random() < 0.15:
        return damaged_bytes(rng, json.dumps(value).encode())
    root = [json.loads(json.dumps(value))]
    places = list(_places(root))
    parent, key = rng.choice(places)
    old, roll = parent[key], rng.random()
    new = rng.choice(_JSON)
    if roll < 0.1 and parent is not root:
        del parent[key]
    elif roll < 0.2 and isinstance(old, dict):
        old[rng.choice([*TEXTS, *(name for _, name in places if isinstance(name, str))])] = _PLACEHOLDER
    elif roll < 0.3 and isinstance(old, list):
        old *= rng.choice((2, 70))
    else:
        parent[key] = _PLACEHOLDER
        if roll < 0.4:
            other, name = rng.choice(places)
            new = json.dumps(other[name])
        elif roll < 0.8 and isinstance(old, str | int | float):  # A value of the right type goes further.
            new = json.dumps(rng.choice(TEXTS)) if isinstance(old, str) else rng.choice(NUMBERS)
    return json.dumps(root[0]).replace(f'"{_PLACEHOLDER}"', new).encode()


def damaged_text(rng, text, words=()):
    """One word or line of a text format is changed, or else its bytes are damaged."""
    roll = rng.random()
    if roll < 0.15:
        return damaged_bytes(rng, text.encode())
    if roll < 0.25:
        lines = text.splitlines(keepends=True)
        at = rng.randrange(len(lines))
        lines[at : at + rng.randint(0, 1)] = rng.choices(lines, k=rng.randint(0, 1))
        return "".join(lines).encode()
    found = list(_WORD.finditer(text))
    word = rng.choice(found)
    new = rng.choice(rng.choice((_JSON, NUMBERS, TEXTS, words or TEXTS, [rng.choice(found)[0]])))
    return (text[: word.start()] + new + text[word.end() :]).encode(errors="surrogatepass")


def fuzz(cases, damage, read, refusal=()):
    """Gives `read` damaged inputs. It must accept each, or raise `refusal` with a short message.

    Both must happen, so that the test is known to reach both paths.
    """
    outcomes, faults = Counter(), {}
    seed = os.environ.get("FUZZ_SEED", "0")
    for number in range(cases * int(os.environ.get("FUZZ_ROUNDS", "1"))):
        given = damage(random.Random(f"{seed} {number}"))
        try:
            try:
                read(given)
                outcomes["taken"] += 1
            except refusal as error:
                assert 0 < len(str(error)) <= MAX_MESSAGE_CHARS, f"a message of {len(str(error))}: {error}"
                outcomes["refused"] += 1
        except Exception as error:
            place = [
                each for each in traceback.extract_tb(error.__traceback__) if "/lib/" not in each.filename
            ][-1]
            shown = re.sub(r"(.{1,12}?)\1{15,}", r"\1…", repr(given)[:100_000])[:300]
            faults.setdefault(
                f"{type(error).__name__} at {place.filename}:{place.lineno}",
                f"seed {seed}, case {number}: {str(error)[:200]!r}\n    {shown}",
            )
    assert not faults, "".join(f"\n{where}, {what}" for where, what in faults.items())
    assert outcomes["taken"] and (outcomes["refused"] or not refusal), outcomes


def _places(parent):
    for key, item in parent.items() if isinstance(parent, dict) else enumerate(parent):
        yield parent, key
        if isinstance(item, dict | list):
            yield from _places(item)
