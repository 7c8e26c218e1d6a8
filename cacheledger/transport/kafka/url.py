"""Parses and validates a Kafka URL: kafka://[user:password@]host:port[,host:port]/topic?setting=value."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from cacheledger.core.errors import BadInput
from cacheledger.files import read_text

URL_FORMAT = "kafka://[user:password@]host:port[,host:port]/topic?setting=value"
SECURITY_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM")
_FILE_SETTINGS = ("cafile", "certfile", "keyfile", "password_file", "token_file")
_OAUTH_SETTINGS = ("token_url", "token_file", "scope", "extensions")
_TOPIC_SETTINGS = ("partitions", "replication", "retention", "group")
SETTINGS = tuple(
    dict.fromkeys((*_TOPIC_SETTINGS, "security", "mechanism", *_FILE_SETTINGS, *_OAUTH_SETTINGS))
)
_UNIT_MS = {"s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_URL = re.compile(
    r"(?i:kafka)://(?:(?P<login>[^/?#]*)@)?(?P<servers>[^/?#@]+)/(?P<topic>[^/?#@]+)/?(?:\?(?P<query>[^#@]*))?"
)
_SERVER = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?")


class MaskedString(str):
    """A string whose repr is masked, because kafka-python logs its settings at debug level."""

    def __repr__(self) -> str:
        return "'***'"


@dataclass(frozen=True)
class OAuthLogin:
    """Where OAUTHBEARER's tokens come from: `token_file`, or else `token_url` and the client's secret."""

    token_file: str | None
    token_url: str | None
    client_id: str
    client_secret: MaskedString
    scope: str | None
    extensions: tuple[tuple[str, str], ...]
    cafile: str | None


@dataclass(frozen=True)
class KafkaUrl:
    """A parsed URL, whose `str()` holds no secret. A topic setting of None takes the broker's default."""

    servers: tuple[str, ...]
    topic: str
    group: str
    partitions: int | None
    replication: int | None
    retention_ms: int | None
    security: str
    mechanism: str | None
    user: str | None
    password: MaskedString | None
    cafile: str | None
    certfile: str | None
    keyfile: str | None
    oauth: OAuthLogin | None = None

    def __str__(self) -> str:
        return f"kafka://{','.join(self.servers)}/{self.topic}"

    @classmethod
    def parse(cls, url: "str | KafkaUrl") -> "KafkaUrl":
        """Raises BadInput, which never quotes a value: a mistyped URL can hold its password anywhere."""
        if isinstance(url, KafkaUrl):
            return url
        parts = _URL.fullmatch(url.strip())
        if not parts:
            raise _bad_url(
                f"expected {URL_FORMAT}, with any / ? # @ in a password or setting percent-encoded"
            )
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", parts["topic"]) or parts["topic"] in (".", ".."):
            raise _bad_url("a topic's name is up to 249 letters, digits, '.', '_' and '-'")
        given = _parse_settings(parts["query"] or "")
        user, _, inline_password = (parts["login"] or "").partition(":")
        password = _read_password(unquote(inline_password), given.get("password_file"))
        tls = [name for name in ("cafile", "certfile", "keyfile") if name in given]
        wants_oauth = any(name in given for name in _OAUTH_SETTINGS)
        mechanism = _parse_choice(
            given, "mechanism", MECHANISMS, "OAUTHBEARER" if wants_oauth else "SCRAM-SHA-512"
        )
        needs_password = mechanism not in ("OAUTHBEARER", "AWS_MSK_IAM")
        if user or not needs_password:
            default_security = "SASL_SSL"
        elif tls:
            default_security = "SSL"
        else:
            default_security = "PLAINTEXT"
        security = _parse_choice(given, "security", SECURITY_PROTOCOLS, default_security)
        sasl = security.startswith("SASL")
        if wants_oauth and mechanism != "OAUTHBEARER":
            raise _bad_url(f"{', '.join(_OAUTH_SETTINGS)} are only for mechanism=OAUTHBEARER")
        if not needs_password and not sasl:
            raise _bad_url(f"{mechanism} needs security=SASL_SSL")
        if mechanism == "AWS_MSK_IAM" and (user or password or security != "SASL_SSL"):
            raise _bad_url("AWS_MSK_IAM needs security=SASL_SSL, and takes no user or password")
        if sasl and needs_password and not (user and password):
            raise _bad_url(f"{security} needs user:password@ before the host, or user@ and password_file")
        if not sasl and (user or password or "mechanism" in given):
            raise _bad_url("a password or mechanism needs a user, and security=SASL_SSL or SASL_PLAINTEXT")
        if tls and not security.endswith("SSL"):
            raise _bad_url(f"{tls[0]} needs security=SSL or SASL_SSL")
        if "keyfile" in given and "certfile" not in given:
            raise _bad_url("keyfile needs certfile")
        return cls(
            servers=tuple(_parse_server(text) for text in parts["servers"].split(",")),
            topic=parts["topic"],
            group=given.get("group", "cacheledger"),
            partitions=_parse_count(given, "partitions"),
            replication=_parse_count(given, "replication"),
            retention_ms=_parse_retention_ms(given.get("retention")),
            security=security,
            mechanism=mechanism if sasl else None,
            user=unquote(user) or None,
            password=password,
            cafile=given.get("cafile"),
            certfile=given.get("certfile"),
            keyfile=given.get("keyfile"),
            oauth=_parse_oauth(given, unquote(user), password) if mechanism == "OAUTHBEARER" else None,
        )


def _bad_url(cause: str) -> BadInput:
    return BadInput(f"bad Kafka URL: {cause}")


def _parse_settings(query: str) -> dict[str, str]:
    given: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, equals, value = pair.partition("=")
        name = name.lower()
        if name not in SETTINGS:
            named = f" {name[:40]!r}" if equals else ""
            raise _bad_url(f"unknown setting{named}; the settings are {', '.join(SETTINGS)}")
        if name in given or not value:
            raise _bad_url(f"{name} needs exactly one value")
        given[name] = unquote(value)
        if name in _FILE_SETTINGS and not Path(given[name]).is_file():
            raise _bad_url(f"{name} does not name a file")
    return given


def _parse_server(text: str) -> str:
    match = _SERVER.fullmatch(text.strip())
    if not match or not 0 < int(match[2] or 9092) < 65536:
        raise _bad_url("each broker is host:port, with a port from 1 to 65535")
    return f"{match[1]}:{match[2] or 9092}"


def _read_password(inline_password: str, file: str | None) -> MaskedString | None:
    if file is None:
        return MaskedString(inline_password) if inline_password else None
    if inline_password:
        raise _bad_url("give a password or password_file, not both")
    try:
        return MaskedString(read_text(Path(file)).rstrip("\n"))
    except BadInput:
        raise _bad_url("password_file cannot be read as UTF-8 text of at most 512 KiB") from None


def _parse_oauth(given: dict[str, str], user: str, password: MaskedString | None) -> OAuthLogin:
    token_url = given.get("token_url")
    if (token_url is None) == ("token_file" not in given):
        raise _bad_url("OAUTHBEARER needs either token_url or token_file")
    if token_url is None and (user or password or "scope" in given):
        raise _bad_url("token_file takes no user, password or scope")
    if token_url and not (user and password):
        raise _bad_url("token_url needs client-id:secret@ before the host, or client-id@ and password_file")
    if token_url and not _is_private_endpoint(token_url):
        raise _bad_url("token_url is an https:// address with no login in it; http:// is only for localhost")
    extensions = []
    for pair in given["extensions"].split(",") if "extensions" in given else ():
        match = re.fullmatch(r"([A-Za-z]+)=([ -~]+)", pair)
        if not match or match[1] == "auth":
            raise _bad_url("extensions is name=value[,name=value], with only letters in each name")
        extensions.append((match[1], match[2]))
    return OAuthLogin(
        token_file=given.get("token_file"),
        token_url=token_url,
        client_id=user,
        client_secret=password or MaskedString(),
        scope=given.get("scope"),
        extensions=tuple(extensions),
        cafile=given.get("cafile"),
    )


def _is_private_endpoint(address: str) -> bool:
    try:
        parts = urlsplit(address)
        well_formed = bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        return False
    local = address.startswith("http://") and parts.hostname in ("localhost", "127.0.0.1", "::1")
    return (
        well_formed and bool(re.fullmatch(r"[!-~]+", address)) and (local or address.startswith("https://"))
    )


def _parse_choice(given: dict[str, str], name: str, choices: tuple[str, ...], default: str) -> str:
    value = given.get(name, default).upper()
    if value not in choices:
        raise _bad_url(f"{name} is one of {', '.join(choices)}")
    return value


def _parse_count(given: dict[str, str], name: str) -> int | None:
    if name not in given:
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,3}", given[name]):
        raise _bad_url(f"{name} is a whole number from 1 to 9999")
    return int(given[name])


def _parse_retention_ms(text: str | None) -> int | None:
    if text is None:
        return None
    if text.lower() == "forever":
        return -1
    if match := re.fullmatch(r"([1-9][0-9]{0,8})([smhd])", text.lower()):
        return int(match[1]) * _UNIT_MS[match[2]]
    raise _bad_url("retention is a number and a unit (90s, 30m, 12h, 7d), or forever")
