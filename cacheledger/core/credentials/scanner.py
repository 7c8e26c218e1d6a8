"""Scans text for credentials: one RE2 pass for all rules, and one more for each rule that matched."""

from typing import NamedTuple

import re2

from cacheledger.core.credentials.rules import credential_rules


class CredentialMatch(NamedTuple):
    start: int
    end: int
    rule: str


_OPTIONS = re2.Options()
_OPTIONS.encoding = re2.Options.Encoding.LATIN1
_OPTIONS.max_mem = 16 << 20
_RULES = [(rule, re2.compile(rule.pattern.encode("latin-1"), _OPTIONS)) for rule in credential_rules()]
_RULE_SET = re2.Set.SearchSet(_OPTIONS)
for _, _compiled in _RULES:
    _RULE_SET.Add(_compiled.pattern)
_RULE_SET.Compile()


def find_credentials(text: str) -> list[CredentialMatch]:
    """Returns the spans that look like credentials, in order, in time linear in the length of `text`.

    A span starts no later than its credential. It may include the name before the credential, or stop short
    of the credential's end.
    """
    data = text.encode("latin-1", "replace")  # one byte a character, so positions carry over
    found = set()
    for index in _RULE_SET.Match(data) or ():
        rule, compiled = _RULES[index]
        for match in compiled.finditer(data):
            value = match[min(compiled.groups, 1)] or b""
            if rule.confirms is None or rule.confirms(value.decode("latin-1")):
                found.add(CredentialMatch(match.start(), match.end(), rule.name))
    return sorted(found)
