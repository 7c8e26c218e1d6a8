"""The detection rules: the patterns of the installed detect-secrets package, and a few that it lacks."""

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class
from detect_secrets.filters.heuristic import is_prefixed_with_dollar_sign, is_templated_secret
from detect_secrets.plugins.base import RegexBasedDetector
from detect_secrets.plugins.jwt import JwtTokenDetector
from detect_secrets.plugins.keyword import DENYLIST

from cacheledger.core.api_keys import KEY_PATTERN
from cacheledger.core.credentials.references import EMBEDDED_REFERENCES, is_reference


class CredentialRule(NamedTuple):
    name: str
    pattern: str
    """In RE2's syntax."""
    confirms: Callable[[str], bool] | None = None
    """A further check of the pattern's first group, or of the whole match if it has no group."""


def credential_rules() -> Iterator[CredentialRule]:
    detectors: dict[str, Any] = get_mapping_from_secret_type_to_class()
    for detector in detectors.values():
        name = detector.__module__.rpartition(".")[2]
        if issubclass(detector, RegexBasedDetector) and name != "ip_public":  # not a credential
            for pattern in detector.denylist:
                yield CredentialRule(name, _to_re2_syntax(pattern), _CONFIRMATIONS.get(name))
    yield from _EXTRA_RULES


def _to_re2_syntax(pattern: re.Pattern[str]) -> str:
    """RE2 has no lookaround, so the character on either side becomes part of the match."""
    source = pattern.pattern.replace("(?<=", "(?:").replace(r"(?!\w)", r"(?:\W|$)")
    source = re.sub(r"\(\?!\[([^]]+)\]\)", r"(?:[^\1]|$)", source)
    source = re.sub(r",[0-9]{4,}\}", ",}", source)  # RE2 counts to 1,000 at most
    return f"(?i){source}" if pattern.flags & re.IGNORECASE else source


def _looks_generated(value: str) -> bool:
    return all(re.search(kind, value) for kind in ("[a-z]", "[A-Z]", "[0-9]"))


def _is_not_placeholder(value: str) -> bool:
    is_template = is_templated_secret(value) or is_prefixed_with_dollar_sign(value)
    return not is_template and not re.fullmatch(r"(?i)%s|x+|\.+|pass|passwd|password|pwd|secret", value)


def _is_literal_value(value: str) -> bool:
    """Whether it has letters and digits, and is not a call, an attribute, a variable or a reference."""
    if (
        value.endswith(("(", "["))
        or is_reference(value)
        or re.fullmatch(r"[A-Za-z]*[._][A-Za-z._]*[0-9]{0,3}[A-Za-z._]*", value[:64])
    ):
        return False
    return _is_not_placeholder(value) and all(re.search(kind, value) for kind in ("[A-Za-z]", "[0-9]"))


def _is_jwt(value: str) -> bool:
    try:
        return JwtTokenDetector.is_formally_valid(value.rstrip("."))
    except RecursionError:
        return True


_CONFIRMATIONS: dict[str, Callable[[str], bool]] = {
    "artifactory": _looks_generated,
    "basic_auth": _is_not_placeholder,
    "ibm_cloud_iam": _looks_generated,
    "jwt": _is_jwt,
}
_NAMES = "|".join((*DENYLIST, "api-key", "secret_?(?:access_?)?key", "(?:access|api|auth|refresh)_?token"))
_QUOTE = r"""(?:\\?["'])?"""
_VALUE = r"""([^\s"'`\\,;()\[\]{}<>]{8,}[(\[]?)"""
_EXTRA_RULES = (
    CredentialRule("cacheledger", KEY_PATTERN),
    CredentialRule("anthropic", r"\bsk-ant-[a-z]+[0-9]{2}-[\w-]{40}"),
    CredentialRule("openai", r"\bsk-(?:proj|svcacct|admin)-[\w-]{40}"),
    CredentialRule("hugging_face", r"\bhf_[A-Za-z0-9]{34}\b"),
    CredentialRule("google", r"\bAIza[\w-]{35}"),
    CredentialRule("github_token", r"\bgithub_pat_\w{40}"),
    CredentialRule("private_key", r"BEGIN ENCRYPTED PRIVATE KEY"),
    CredentialRule("bearer", r"(?i)\bbearer +([\w.~+/-]{20,})", _is_literal_value),
    CredentialRule(
        "keyword",
        # A reference is matched, with an empty value, so that no assignment is found inside it.
        rf"(?i){EMBEDDED_REFERENCES}|(?:{_NAMES}){_QUOTE}\]? *(?::=|=>|[:=]) *{_QUOTE}{_VALUE}",
        _is_literal_value,
    ),
)
