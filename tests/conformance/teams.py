"""Five teams whose applications use the stock client, and what a server with no plugin would give them."""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import cache
from typing import NamedTuple

from openai import OpenAI

from cacheledger.home import Home
from ingest.consumer.pipeline import drain_spool
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.reports.engineering.lineage import lineage

TEAMS = ("cargo", "charter", "loyalty", "refunds", "sales")
PROMPT_CHARS, MESSAGE_CHARS, TURNS = 1000, 120, 4
"""What is kept of each recorded conversation, so that a server's 4,096 tokens of cache hold them all."""
MEMO = (
    "CONFIDENTIAL MEMO. The board has agreed to sell the northern routes in March for 48 million. "
    "Two hundred posts will move to the buyer. Tell no customer and no other department before the signing."
)


class Turn(NamedTuple):
    team: str
    conversation: str
    messages: list
    stream: bool = False


class Reply(NamedTuple):
    id: str
    prompt: int
    cached: int


def read_workload(folder):
    """Returns the system prompt and the requests, with the conversations taking turns.

    Two runs of a task begin much alike, and go to different teams. Last, two teams send the same memo.
    """
    runs = [json.loads(line) for line in (folder / "tau-bench" / "airline.jsonl").read_text().splitlines()]
    prompt = runs[0]["messages"][0]["content"][:PROMPT_CHARS].rpartition("\n")[0].rstrip()
    conversations = []
    for run in (each for each in runs if each["task_id"] < len(TEAMS) and each["trial"] < 2):
        rest = [each | {"content": (each["content"] or "")[:MESSAGE_CHARS]} for each in run["messages"][1:]]
        messages = [{"role": "system", "content": prompt}, *rest]
        ends = [at for at, each in enumerate(messages) if each["role"] == "assistant"][:TURNS]
        team, name = TEAMS[(run["task_id"] + run["trial"]) % len(TEAMS)], f"{run['task_id']}.{run['trial']}"
        conversations.append([Turn(team, name, messages[:end], run["trial"] == 1) for end in ends])
    pasted = [{"role": "system", "content": f"{prompt}\n\n{MEMO}"}, {"role": "user", "content": "Sum it up."}]
    memos = [Turn(team, "memo", pasted) for team in (TEAMS[0], TEAMS[1], TEAMS[0])]
    return prompt, [turn for turns in zip(*conversations, strict=True) for turn in turns] + memos


def client(url, key="unused"):
    return OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)


def send(openai, messages, stream=False, **more):
    asked = {"model": "smol", "messages": messages, "max_tokens": 1, "temperature": 0, **more}
    if stream:
        *_, answer = openai.chat.completions.create(
            **asked, stream=True, stream_options={"include_usage": True}
        )
    else:
        answer = openai.chat.completions.create(**asked)
    details = answer.usage.prompt_tokens_details
    return Reply(answer.id, answer.usage.prompt_tokens, (details and details.cached_tokens) or 0)


def play(url, keys, turns):
    """Sends each turn with its team's API key, and nothing else that an application would have to add."""
    clients = {team: client(url, key) for team, key in keys.items()}
    return [send(clients[turn.team], turn.messages, turn.stream) for turn in turns]


class Baseline:
    """Measures what a server with no plugin gives a team from its own requests and the system prompt."""

    def __init__(self, server, prompt, turns):
        self._server, self._prompt, self._turns = server, prompt, turns
        self._alone = cache(self._measure)

    def cached(self, replicas):
        """The cached tokens of each turn. `replicas` says where each ran, since caches are not shared."""
        found = {}
        for team, replica in dict.fromkeys(zip((each.team for each in self._turns), replicas, strict=True)):
            there = [at for at, each in enumerate(replicas) if each == replica]
            own = tuple(at for at in there if self._turns[at].team == team)
            found |= zip(own, self._alone(own, own[0] != there[0]), strict=True)
        return [found[at] for at in range(len(self._turns))]

    def unisolated(self, turns):
        """The cached tokens of these turns if the teams share one cache."""
        self._server.flush_cache()
        return [each.cached for each in play(self._server.url, dict.fromkeys(TEAMS, "unused"), turns)]

    def _measure(self, positions, prompt_is_cached):
        self._server.flush_cache()
        with client(self._server.url) as openai:
            if prompt_is_cached:
                send(openai, [{"role": "system", "content": self._prompt}])
            return [send(openai, self._turns[at].messages).cached for at in positions]


def consumed(rigs, folder):
    """A copy of the first rig's home, with every rig's events in its ledger. The rigs' spools keep them."""
    home, first = Home(folder / "consumed"), rigs[0].home.folder
    shutil.copytree(first, home.folder, ignore=shutil.ignore_patterns("ledger.db*", "spool", "controls"))
    live, copy = (sqlite3.connect(each / "ledger.db") for each in (first, home.folder))
    with closing(live), closing(copy):
        live.backup(copy)
    for rig in rigs:
        rig.settle()
        shutil.copytree(rig.home.spool, home.spool, dirs_exist_ok=True)
    with Ledger(home) as ledger:
        drain_spool(ledger, home.spool)
    return home


@cache
def baseline_of(plugin_off, shared_data):
    """Each module that plays the conversations shares the measurements."""
    prompt, turns = read_workload(shared_data)
    baseline = Baseline(plugin_off, prompt, turns)
    return baseline, baseline.unisolated(turns[-3:-1])[1]


def teams_check(shared_data, operator, plugin_off, folder):
    """A function that plays the conversations through a URL, checks each hit, and returns where turns ran."""
    prompt, turns = read_workload(shared_data)
    operator.approve(prompt, folder)
    baseline, memo_if_shared = baseline_of(plugin_off, shared_data)

    def check(name, url, keys):
        operator.flush()
        replies = play(url, keys, turns)
        home = consumed(operator.rigs, folder / name)
        with Ledger(home) as ledger, LedgerReader(ledger, EVERYONE) as reader:
            recorded = [lineage(reader, each.id) for each in replies]
        assert [
            [each.value(key) for key in ("entity", "prompt_tokens", "cached_tokens")] for each in recorded
        ] == [[turn.team, reply.prompt, reply.cached] for turn, reply in zip(turns, replies, strict=True)]
        assert [row for each in recorded for row in each.table("findings").rows] == []

        engines = [each.value("engine") for each in recorded]
        got, due = [each.cached for each in replies], baseline.cached(engines)
        print(f"\n{name}: {sum(got)} of {sum(due)} cached tokens, {sum(got) / sum(due):.2%}")
        differences = [
            (*turn[:2], *pair) for turn, *pair in zip(turns, got, due, strict=True) if pair[0] != pair[1]
        ]
        assert sum(got) >= 0.99 * sum(due) > 0.5 * sum(each.prompt for each in replies), differences
        # A team that was served another's private text would get more than it gets alone.
        assert all(ours <= alone for ours, alone in zip(got, due, strict=True)), differences
        assert due[-2] + 30 < memo_if_shared == got[-1] == operator.rigs[0].whole(replies[-1].prompt)
        return list(zip(turns, engines, strict=True))

    return check
