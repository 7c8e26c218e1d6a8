"""Generated chat, agent and retrieval traffic of several teams, and a modelled server that serves it."""

import json
from array import array
from dataclasses import replace
from itertools import count
from random import Random
from typing import NamedTuple

import msgspec

from cacheledger.core.context import Context, ContextResult, Label
from cacheledger.core.controls import Controls, PolicyText, PublicPrompt
from cacheledger.core.enforcement.ruling import EngineFacts, Ruling
from cacheledger.core.events import CacheContract, request_handle
from cacheledger.core.public_prompts import text_digest, visible_characters
from cacheledger.engine.faults import RequestRefused
from cacheledger.engine.frontend.annotator import Annotator, HttpCall, TokenizedPrompt
from cacheledger.engine.frontend.enforcing_annotator import EnforcingAnnotator, LiveEngine
from cacheledger.engine.frontend.token_offsets import Vocabulary
from cacheledger.engine.settings import read_settings
from cacheledger.engine.tracker.cache_model import CacheModel
from cacheledger.engine.tracker.metadata import request_from_metadata
from cacheledger.engine.tracker.radix_tree import CacheKey
from cacheledger.transport.controls.receiver import ControlsState
from cacheledger.transport.controls.signed_policy import SignedPolicy
from tests.conformance.rig import words
from tests.support.clock import FakeClock
from tests.support.events import BOOT, T0, start
from tests.support.tracking import KEYS, recording_tracker

HOUSE_RULES = words("house rules", 30)
"""Every system message begins with it, and goes on with its project's own text."""

_START, _END = "\x01", "\x02"
_VOCABULARY = Vocabulary({chr(code): code for code in range(1, 128)}, (ord(_START), ord(_END)))


class Team(NamedTuple):
    entity: str | None
    project: str | None
    kind: str
    """chat, agent or rag."""
    ids: tuple[str, ...] = ()
    """Which of user and conversation its requests name."""


class Call(NamedTuple):
    context: Context | None
    body: dict
    reply: str


def mixed_traffic(teams, sessions, seed=1):
    """Returns the calls of that many sessions for each team. Sessions overlap, and each keeps its order."""
    rng, timed = Random(seed), []
    for team in teams:
        for number in range(sessions):
            at = rng.uniform(0, sessions)
            for call in _session(team, f"{team.entity}-{team.project}-{number}", rng):
                at += rng.random()
                timed.append((at, call))
    return [call for _, call in sorted(timed, key=lambda each: each[0])]


def _session(team, name, rng):
    ids = {"user": f"user-{rng.randrange(3)}", "conversation": name}
    system = f"{HOUSE_RULES} {words(f'{team.project} of {team.entity}', 12)}"
    messages, body, labels = [{"role": "system", "content": system}], {}, ()
    if team.kind == "agent":
        body["tools"] = [{"type": "function", "function": {"name": "look_up", "description": words("t", 9)}}]
    if team.kind == "rag":
        document = f"manual-{rng.choice((0, 0, 1, 2))}"
        messages.append({"role": "user", "content": words(document, 30)})
        labels = (Label(message=1, type="document", document=document, version="1"),)
    context = team.entity and Context(
        team.entity, team.project, labels=labels, **{each: ids[each] for each in team.ids}
    )
    # Several people open with the same question, which observe mode shares and enforcement may not.
    messages.append({"role": "user", "content": words(rng.choice(("often asked", name)), 10)})
    for step in range(rng.randint(2, 4)):
        reply = words(f"{step} answer in {name}", 8)
        yield Call(context, body | {"messages": list(messages)}, reply)
        following = {"role": "tool", "tool_call_id": "c"} if team.kind == "agent" else {"role": "user"}
        messages.append({"role": "assistant", "content": reply})
        messages.append(following | {"content": words(f"{step} next in {name}", 10)})


class ModelledServer:
    """The real annotator, decision, cache model and tracker, with one token for each character."""

    def __init__(self, home, mode, policy, page_size=1, capacity=None, approved=()):
        self._controls = Controls("ledger", 1, T0, (PolicyText(1, policy),))
        self.approve(*approved)
        self._numbers = count()
        self._clock = FakeClock(T0)
        signed = SignedPolicy(lambda: ControlsState(self._controls, self._clock.now_ms()))
        settings = replace(read_settings(home), keys=KEYS)
        self._annotator = Annotator(settings, _VOCABULARY, signed)
        if mode == "enforce":
            live = LiveEngine(EngineFacts("dubai", "m"), lambda _: None)
            self._annotator = EnforcingAnnotator(settings, _VOCABULARY, signed, live, self._clock)
        self._tracker, self.events = recording_tracker(page_size)
        self._cache = CacheModel(self._tracker, capacity)
        self.events.append(start(mode=mode, contract=CacheContract("m", page_size, capacity)))

    def approve(self, *texts):
        prompts = tuple(
            PublicPrompt(number, "rules", text_digest(text), len(visible_characters(text)))
            for number, text in enumerate(texts)
        )
        self._controls = msgspec.structs.replace(self._controls, public_prompts=prompts)

    def flush(self):
        self._cache.flush(self._clock.now_ms() + 1)

    def serve_all(self, calls):
        """Returns each call's prompt and cached tokens, or None if it was refused. One comes each second."""
        return [self._serve(next(self._numbers), call) for call in calls]

    def _serve(self, number, call):
        self._clock.advance(1)
        now, tokens = self._clock.now_ms(), array("q", list(_render(call.body).encode()))
        identity = ContextResult(call.context, "signed" if call.context else "missing")
        http_call = HttpCall(now * 1000, "/v1/chat/completions", call.body, identity)
        try:
            metadata = self._annotator.annotate(http_call, TokenizedPrompt(tokens))
        except RequestRefused:
            return None
        ruling = None
        if metadata.decision:
            ruling = Ruling(
                metadata.decision.outcome, *zip(*metadata.forks, strict=True), metadata.store_until
            )
        request = request_from_metadata(metadata, request_handle(BOOT, number), "m", len(tokens))
        output = array("q", list(f"{call.reply}{_END}".encode()))
        cached = self._cache.serve(request, CacheKey(tokens), now, output, ruling=ruling)
        self._tracker.finish(
            request, now, output_tokens=len(output), output=output, request_id=f"call-{number}"
        )
        return len(tokens), cached


def _render(body):
    turns = [f"{_START}{each['role']}\n{each['content']}{_END}\n" for each in body["messages"]]
    if "tools" in body:
        turns.insert(1, f"{_START}tools\n{json.dumps(body['tools'])}{_END}\n")
    return f"{''.join(turns)}{_START}assistant\n"


def hit_rates(calls, served):
    """By entity and project, and under the key "all". Refused requests are left out."""
    sums = {}
    for call, counts in zip(calls, served, strict=True):
        project = (call.context.entity, call.context.project) if call.context else (None, None)
        for key in (project, "all") if counts else ():
            sums[key] = [sum(pair) for pair in zip(sums.get(key, (0, 0)), counts, strict=True)]
    return {key: cached / prompt for key, (prompt, cached) in sums.items()}


def predicted_hit_rates(report):
    rows = [row for row in report.table("projects").rows if row["hit_rate_after"] is not None]
    by_project = {(row["entity"], row["project"]): row["hit_rate_after"] for row in rows}
    return by_project | {"all": report.value("hit_rate_after")}
