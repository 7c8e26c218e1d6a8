"""Tells a value that names a secret, or stands in for one, from the secret itself.

A generated secret can hold slashes too, so a path counts only if each of its parts reads like a name.
"""

import re

EMBEDDED_REFERENCES = (
    r"arn:[\w-]+:secretsmanager:[\w-]*:[0-9]*:secret:[\w/+=.@-]+|\{\{resolve:[\w/+=.@:-]+\}\}"
)
"""In RE2's syntax: references that hold `secret:` and a name, and so read like an assignment."""

_MAX_LENGTH = 2048
_STANDS_IN = re.compile(
    r"""arn:[\w-]+:[\w-]+:[\w-]*:[0-9]*:[\w/+=.@:*-]+
    | %\w+%
    | (?:[A-Z0-9]{1,12}_)+(?:KEY|SECRET|TOKEN|PASSWORD)(?:_V?[0-9]{1,3})?  # a variable's name
    | [a-z0-9-]{1,40}-(?:credentials|creds|tls)  # a Kubernetes secret's name
    | [\w-]{1,40}\.(?:pem|key|crt|p12|pfx|jks|json|ya?ml|txt|env)
    | (?i:(?:your|insert|replace|example|placeholder|redacted)
        (?:[-_][a-z]+)*[-_][a-z]*[0-9]{0,6}(?:[-_]here)?)
    | [\w-]{0,12}(?:\*{4,}|\.{3}|[xX]{6,})\w{0,4}  # masked
    """,
    re.VERBOSE,
)
_LOCATOR = re.compile(
    r"[a-z][a-z0-9+.-]*://|(?:env|file|vault|secret|secretsmanager|ssm|k8s|keyring):|os\.environ/|[.~]{1,2}/"
    r"|(?:prod|production|staging|dev|test|default|secrets?|kv)/"
)
_VERSION_QUERY = re.compile(r"\?(?:api-)?version=[\w.-]{1,20}\Z")
_WORD = re.compile(r"[a-z0-9]*|[A-Z0-9]+|[a-z]*(?:[A-Z][a-z]+)*[A-Z]?[a-z]{2}[0-9]*")
_OPAQUE_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}|(?=[A-Za-z]*[0-9])[A-Za-z0-9]{20}")
_SECRET_STORE = re.compile(r"/(?:secrets|vaults)/")


def is_reference(value: str) -> bool:
    """Whether the value is a resource name, an ARN, a path, a URL, a variable's name or a placeholder."""
    return len(value) <= _MAX_LENGTH and bool(_STANDS_IN.fullmatch(value) or _is_location(value))


def _is_location(value: str) -> bool:
    """A URL with a password, a query or an opaque id may itself grant access, as a webhook's does."""
    value = _VERSION_QUERY.sub("", value)
    if not _SECRET_STORE.search(value):
        is_path = value.count("/") >= 2 and (value.islower() or not value.replace("/", "").isalnum())
        if not (is_path or _LOCATOR.match(value)) or _OPAQUE_ID.search(value):
            return False
    return all(map(_WORD.fullmatch, re.split(r"[/:#._-]", re.sub(r"\A~|\A[a-z]+\+", "", value))))
