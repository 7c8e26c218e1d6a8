"""One user's conversation: it builds signed prompts, and queues records to send with the next one."""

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
from cacheledger.core.context import MAX_LABELS, Context, Label
from cacheledger.core.enforcement.ruling import EngineFacts
from cacheledger.core.errors import BadInput
from cacheledger.core.events import Tier
from cacheledger.core.router_headers import MAX_ALIASED_TOKEN_BYTES

if TYPE_CHECKING:
    from openai import OpenAI


class Conversation:
    """Created by `Application.conversation`. Use it from one thread or task at a time."""

    def __init__(self, connection: LedgerConnection, context: Context) -> None:
        self._connection = connection
        self._context = context
        self._queued: list[ApplicationRecord] = []
        self.next_turn()

    @property
    def id(self) -> str:
        return str(self._context.conversation)

    def next_turn(self, id: str | None = None) -> None:
        """Call this for each new user message. Cached state with `turn` scope is then unreachable."""
        turn = secrets.token_hex(8) if id is None else id
        self._context = validate_encodable(replace(self._context, turn=turn), Context, "the turn")

    def prompt(self, segments: Sequence[Segment], *, tools: Iterable[Any] = ()) -> Prompt:
        """Returns messages and their signed context, valid for 15 minutes. Queued records go with it."""
        prompt = self._build_prompt(segments, self._queued)
        if schemas := list(tools):
            prompt["tools"] = schemas
        self._queued = []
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
        """Returns what an enforcing engine would decide now, without sending anything.

        Raises Unavailable if the ledger's signed policy has not arrived.
        """
        facts = EngineFacts(engine, model, tiers)
        return preview_decision(self._connection, self._context, segments, facts, list(tools))

    def report(self, outcome: Literal["tool_call", "retry", "escalation"], request_id: str) -> None:
        """Queues the outcome of the response with this id. The next prompt, or `flush`, sends it."""
        if outcome not in ("tool_call", "retry", "escalation"):
            raise BadInput(f"an outcome is tool_call, retry or escalation, not {outcome!r}")
        if not request_id:
            raise BadInput("an outcome needs the id of its response")
        self._queue_record(ApplicationRecord(secrets.token_hex(8), outcome, request_id))

    def flush(self, openai: "OpenAI", *, model: str) -> None:
        """Sends the queued records in tiny requests, usually one. Any that are not sent stay queued."""
        while self._queued:
            sizes = accumulate(len(msgspec.json.encode(each)) for each in self._queued)
            count = max(1, sum(size <= MAX_ALIASED_TOKEN_BYTES // 2 for size in sizes))
            prompt = self._build_prompt([Segment("user", ".")], self._queued[:count])
            openai.chat.completions.create(model=model, max_tokens=1, **prompt)
            del self._queued[:count]

    def _queue_record(self, record: ApplicationRecord) -> None:
        if len(self._queued) >= MAX_RECORDS:
            raise BadInput(f"{MAX_RECORDS} records are queued, which is the limit; call flush()")
        self._queued.append(validate_encodable(record, ApplicationRecord, "the record"))

    def _build_prompt(self, segments: Sequence[Segment], records: Sequence[ApplicationRecord] = ()) -> Prompt:
        layout = build_messages(segments)
        origins = [each.origin.record for each in segments if each.origin]
        distinct = {record.id: record for record in (*records, *origins)}
        headers = self._headers(layout.labels, list(distinct.values()))
        return Prompt(messages=layout.messages, extra_headers=headers)

    def _headers(self, labels: Sequence[Label], records: Sequence[ApplicationRecord] = ()) -> dict[str, str]:
        if len(labels) > MAX_LABELS:
            raise BadInput(f"the prompt needs {len(labels)} labels; the limit is {MAX_LABELS}")
        context = replace(self._context, labels=tuple(labels), records=tuple(records))
        return self._connection.headers(context)
