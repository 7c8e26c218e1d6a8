"""The HTTP client of the probes. It keeps within their limits, uses no proxy and follows no redirect."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from threading import Thread
from typing import Annotated, Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.core.context import Context, sign_context
from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.core.events import Count, Name
from cacheledger.core.keys import Key
from cacheledger.core.router_headers import context_headers

MAX_RESPONSE_BYTES = 1 << 20
_CONTEXT_LIFETIME_MS = 60_000

T = TypeVar("T")
ChatMessage = Mapping[str, Any]


class ProbeLimits(NamedTuple):
    requests: int = 100
    tokens: int = 50_000
    seconds: float = 120


class ProbeStopped(Unavailable):
    """The probe cannot continue. `reason` is safe to record, while the message may also quote the engine."""

    def __init__(self, reason: str, status: int | None = None, engine_message: str = "") -> None:
        super().__init__(f"{reason}: {engine_message}" if engine_message else reason)
        self.reason, self.status = reason, status


class Completion(NamedTuple):
    text: str
    tool_calls: tuple[tuple[str, str], ...]
    prompt_tokens: int
    cached: int
    output_tokens: int
    latency_ms: float


class _ListedModel(Struct):
    id: Name


class _ModelList(Struct):
    data: Annotated[list[_ListedModel], Meta(min_length=1)]


class _CalledFunction(Struct):
    name: str
    arguments: str = ""


class _ReplyToolCall(Struct):
    function: _CalledFunction


class _ReplyMessage(Struct):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    """vLLM's name for SGLang's `reasoning_content`."""
    tool_calls: list[_ReplyToolCall] | None = None


class _ReplyChoice(Struct):
    message: _ReplyMessage


class _ReplyTokenDetails(Struct):
    cached_tokens: Count | None = None


class _ReplyUsage(Struct):
    prompt_tokens: Count
    completion_tokens: Count
    prompt_tokens_details: _ReplyTokenDetails | None = None


class _ChatReply(Struct):
    id: Name
    choices: Annotated[list[_ReplyChoice], Meta(min_length=1)]
    usage: _ReplyUsage


class EngineClient:
    """Sends one request at a time. The time limit starts when the client is created."""

    def __init__(
        self,
        url: str,
        key: Key,
        limits: ProbeLimits,
        model: str | None = None,
        api_key: str | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._clock = clock
        try:
            parts = urlsplit(url.strip())
            self._host, self._port = parts.hostname or "", parts.port
        except ValueError:
            raise BadInput("the engine's URL has a bad host or port") from None
        if parts.scheme not in ("http", "https") or not self._host:
            raise BadInput("give the engine's URL in full, such as http://HOST:30000")
        if "@" in parts.netloc or parts.query:
            raise BadInput(
                "the URL is recorded, so it must have no password or query; set CACHELEDGER_API_KEY"
            )
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            raise BadInput("CACHELEDGER_API_KEY has a character that no header can hold")
        self._path = parts.path.rstrip("/").removesuffix("/v1")
        self._secure = parts.scheme == "https"
        self.url = f"{parts.scheme}://{parts.netloc}{self._path}"
        self._headers = {"Content-Type": "application/json"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._key, self._limits, self._deadline = key, limits, self._clock.monotonic() + limits.seconds
        self.model, self.requests, self.tokens = model, 0, 0
        self.first_id: str | None = None

    def ask(
        self,
        context: Context | None,
        messages: Sequence[ChatMessage],
        *,
        output_tokens: int = 1,
        salt: str | None = None,
        tools: Sequence[ChatMessage] = (),
    ) -> Completion:
        """Sends a greedy chat completion. Raises ProbeStopped instead if it could exceed a limit."""
        self.model = self.model or self._request("/v1/models", None, {}, _ModelList).data[0].id
        body = {"model": self.model, "messages": messages, "temperature": 0, "max_tokens": output_tokens}
        body |= {name: value for name, value in (("cache_salt", salt), ("tools", tools)) if value}
        data = msgspec.json.encode(body)
        if self.tokens + len(data) + output_tokens > self._limits.tokens:  # A token is at least a byte.
            raise ProbeStopped(f"the next request could exceed --max-tokens {self._limits.tokens}")
        expires = self._clock.now_ms() + _CONTEXT_LIFETIME_MS
        headers = context_headers(sign_context(context, self._key, expires)) if context else {}
        started = self._clock.monotonic()
        answer = self._request("/v1/chat/completions", data, headers, _ChatReply)
        usage, message = answer.usage, answer.choices[0].message
        self.tokens += usage.prompt_tokens + usage.completion_tokens
        self.first_id = self.first_id or answer.id
        return Completion(
            (message.reasoning_content or message.reasoning or "") + (message.content or ""),
            tuple((each.function.name, each.function.arguments) for each in message.tool_calls or ()),
            usage.prompt_tokens,
            (usage.prompt_tokens_details or _ReplyTokenDetails()).cached_tokens or 0,
            usage.completion_tokens,
            (self._clock.monotonic() - started) * 1000,
        )

    def _request(self, path: str, data: bytes | None, headers: dict[str, str], response_type: type[T]) -> T:
        if self.requests >= self._limits.requests:
            raise ProbeStopped(f"the probe reached --max-requests {self._limits.requests}")
        timed_out = ProbeStopped(
            f"the engine at {self.url} was not done within --max-seconds {self._limits.seconds:g}"
        )
        if (remaining_s := self._deadline - self._clock.monotonic()) <= 0:
            raise timed_out
        self.requests += 1
        # A socket's timeout restarts with each byte, so the request runs on a thread that can be abandoned.
        reply: Future[tuple[int, bytes]] = Future()
        Thread(target=self._send, args=(reply, path, data, headers, remaining_s), daemon=True).start()
        try:
            status, content = reply.result(remaining_s)
        except TimeoutError:
            raise timed_out from None
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise ProbeStopped(f"the engine at {self.url} did not answer ({cause})") from None
        if status != 200:
            raise ProbeStopped(f"the engine at {self.url} answered {status}", status, _error_message(content))
        try:
            return msgspec.json.decode(content, type=response_type)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise ProbeStopped(f"{self.url}{path} did not answer as OpenAI's API does") from None

    def _send(
        self,
        reply: Future[tuple[int, bytes]],
        path: str,
        data: bytes | None,
        headers: dict[str, str],
        timeout_s: float,
    ) -> None:
        try:
            kind = HTTPSConnection if self._secure else HTTPConnection
            connection = kind(self._host, self._port or kind.default_port, timeout=timeout_s)
            try:
                method = "POST" if data else "GET"
                connection.request(method, self._path + path, data, self._headers | headers)
                response = connection.getresponse()
                reply.set_result((response.status, response.read(MAX_RESPONSE_BYTES)))
            finally:
                connection.close()
        except (OSError, HTTPException, ValueError) as error:
            reply.set_exception(error)


def _error_message(content: bytes) -> str:
    try:
        body = json.loads(content)
        return str(body.get("error", body)["message"])[:200]
    except (ValueError, AttributeError, KeyError, TypeError, RecursionError):
        return ""
