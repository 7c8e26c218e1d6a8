"""One user's conversation: its prompts, and the records that wait for the next of them."""

import secrets
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec.structs import replace

from cacheledger.client.connection import LedgerConnection
from cacheledger.client.preview import Decision, preview_decision
from cacheledger.client.segments import Prompt, Segment, build_messages, validate_encodable
from cacheledger.core.application_records import MAX_RECORDS, ApplicationRecord
from cacheledger.core.context import MAX_HEADER_BYTES, MAX_LABELS, Context, Label
from cacheledger.core.enforcement.ruling import EngineFacts
from cacheledger.core.errors import BadInput
from cacheledger.core.events import Tier

if TYPE_CHECKING:
    from openai import OpenAI


class Conversation:
    """Made by `Application.conversation`, for one thread or task at a time."""

    def __init__(self, trust: LedgerConnection, context: Context) -> None:
        self._trust = trust
        self._context = context
        self._waiting: list[ApplicationRecord] = []
        self.next_turn()

    @property
    def id(self) -> str:
        return str(self._context.conversation)

    def next_turn(self, id: str | None = None) -> None:
        """Call it for each new message of the user. What had `turn` scope is then out of reach."""
        turn = secrets.token_hex(8) if id is None else id
        self._context = validate_encodable(replace(self._context, turn=turn), Context, "the turn")

    def prompt(self, segments: Sequence[Segment], *, tools: Iterable[Any] = ()) -> Prompt:
        """Messages and their signed context, good for 15 minutes. It takes the waiting records with it."""
        prompt = self._prompt(segments, self._waiting)
        if schemas := list(tools):
            prompt["tools"] = schemas
        self._waiting = []
        return prompt

    def decide(
        self,
        segments: Sequence[Segment],
        *,
        engine: str,
        model: str,
        tools: Iterable[Any] = (),
        tiers: Sequence[Tier] = ("device",),
    ) -> Decision:
        """What an enforcing engine would decide now. Sends nothing. Raises Unavailable with no policy."""
        facts = EngineFacts(engine, model, tiers)
        return preview_decision(self._trust, self._context, segments, facts, bool(list(tools)))

    def report(self, outcome: Literal["tool_call", "retry", "escalation"], request_id: str) -> None:
        """Says what came of the response with this id. The next prompt, or `flush`, takes it along."""
        if outcome not in ("tool_call", "retry", "escalation"):
            raise BadInput(f"an outcome is tool_call, retry or escalation, not {outcome!r}")
        if not request_id:
            raise BadInput("an outcome needs the id of its response")
        self._record(ApplicationRecord(secrets.token_hex(8), outcome, request_id))

    def flush(self, openai: "OpenAI", *, model: str) -> None:
        """Sends the waiting records in tiny requests, usually one. What is not sent still waits."""
        while self._waiting:
            sizes = accumulate(len(msgspec.json.encode(each)) for each in self._waiting)
            count = max(1, sum(size <= MAX_HEADER_BYTES // 2 for size in sizes))
            prompt = self._prompt([Segment("user", ".")], self._waiting[:count])
            openai.chat.completions.create(model=model, max_tokens=1, **prompt)
            del self._waiting[:count]

    def _record(self, record: ApplicationRecord) -> None:
        if len(self._waiting) >= MAX_RECORDS:
            raise BadInput(f"{MAX_RECORDS} records are waiting, which is the limit; call flush()")
        self._waiting.append(validate_encodable(record, ApplicationRecord, "the record"))

    def _prompt(self, segments: Sequence[Segment], records: Sequence[ApplicationRecord] = ()) -> Prompt:
        layout = build_messages(segments)
        origins = [each.origin.record for each in segments if each.origin]
        distinct = {record.id: record for record in (*records, *origins)}
        headers = self._headers(layout.labels, list(distinct.values()))
        return Prompt(messages=layout.messages, extra_headers=headers)

    def _headers(self, labels: Sequence[Label], records: Sequence[ApplicationRecord] = ()) -> dict[str, str]:
        if len(labels) > MAX_LABELS:
            raise BadInput(f"the prompt needs {len(labels)} labels; the limit is {MAX_LABELS}")
        context = replace(self._context, labels=tuple(labels), records=tuple(records))
        return self._trust.headers(validate_encodable(context, Context, "the context"))
