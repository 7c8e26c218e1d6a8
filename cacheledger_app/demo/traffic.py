"""The demo's ordinary traffic, which breaks no rule: chat, retrieval and agent sessions from a fixed seed."""

import zlib
from collections.abc import Iterator
from random import Random

from cacheledger.core.context import Context
from cacheledger_app.demo.group import DAYS, DEPLOYMENTS, PROJECTS, DemoProject, offset_ms
from cacheledger_app.demo.prompts import PUBLIC_PREFIX, DemoRequest, Passage, document_passage, output_passage

CACHE_BUSTER = ("falkenried", "support")
"""This project puts the time of day before its long, stable handbook."""
HANDBOOK_TOKENS = 6000
_USERS = 8
_DOCUMENTS = 24
_REVISION_DAY = 24


def ordinary_traffic() -> Iterator[DemoRequest]:
    """Yields every project's requests. Traffic grows by half over the two months."""
    for project in PROJECTS:
        rng = Random(f"{project.entity} {project.name}")
        for day in range(project.first_day, DAYS):
            expected = project.sessions_per_day * (0.8 + 0.4 * day / DAYS) * rng.uniform(0.6, 1.4)
            for number in range(int(expected + rng.random())):
                at = offset_ms(day) + rng.randrange(offset_ms(0, 23))
                yield from session_requests(
                    project, f"{project.entity}-{project.name}-{day}-{number}", at, rng
                )


def session_requests(project: DemoProject, name: str, at: int, rng: Random) -> Iterator[DemoRequest]:
    """Yields the requests of one conversation, which stays on one replica."""
    replicas = len({each.replica for each in DEPLOYMENTS if each.engine == project.engine})
    replica = rng.randrange(replicas)
    context = Context(
        project.entity,
        project.name,
        f"user-{rng.randint(1, _USERS)}",
        name,
        agent=project.name if project.kind == "agent" else None,
        population="customers" if project.kind == "chat" else "staff",
    )
    prompts = {"chat": _chat_turns, "rag": _retrieval_turns, "agent": _agent_turns}[project.kind](
        project, name, at, rng
    )
    for turn, (prompt, reply) in enumerate(prompts, 1):
        tool_calls = int(project.kind == "agent")
        yield DemoRequest(
            at, f"{name}-{turn}", project.engine, context, prompt, reply, replica, tool_calls=tool_calls
        )
        at += rng.randint(5_000, 90_000)


Turns = Iterator[tuple[list[Passage], Passage]]


def _instructions(project: DemoProject) -> Passage:
    name = f"instructions of {project.entity} {project.name}"
    return Passage("system", name, 900 + zlib.crc32(name.encode()) % 2500)


def _chat_turns(project: DemoProject, name: str, at: int, rng: Random) -> Turns:
    history: list[Passage] = []
    for turn in range(rng.randint(1, 4)):
        system = [_instructions(project)]
        if (project.entity, project.name) == CACHE_BUSTER:
            system = [
                Passage("system", f"the time in {name} {turn}", 14),
                Passage("system", "handbook", HANDBOOK_TOKENS),
            ]
        history.append(Passage("user", f"{name} asks {turn}", rng.randint(20, 400)))
        reply = output_passage(f"{name} {turn}", rng.randint(80, 700))
        yield [*PUBLIC_PREFIX, *system, *history], reply
        history.append(reply)


def _retrieval_turns(project: DemoProject, name: str, at: int, rng: Random) -> Turns:
    """A few documents are far more popular than the rest, and the most popular is revised once."""
    numbers = rng.choices(range(_DOCUMENTS), [1 / (rank + 1) ** 1.3 for rank in range(_DOCUMENTS)], k=3)
    documents = [
        document_passage(
            f"{project.entity}-{project.name}-document-{number}",
            1500 + number * 733 % 4000,
            "2" if number == 0 and at >= offset_ms(_REVISION_DAY) else "1",
        )
        for number in sorted(set(numbers))
    ]
    if project.name in ("claims", "hr-desk"):
        subject = f"subject-{rng.randint(1, 30)}"
        documents.append(document_passage(f"{project.entity}-record-of-{subject}", 1200, subjects=(subject,)))
    history = [*PUBLIC_PREFIX, _instructions(project), *documents]
    for turn in range(rng.choice((1, 1, 2))):
        history.append(Passage("user", f"{name} asks {turn}", rng.randint(15, 120)))
        reply = output_passage(f"{name} {turn}", rng.randint(150, 900))
        yield list(history), reply
        history.append(reply)


def _agent_turns(project: DemoProject, name: str, at: int, rng: Random) -> Turns:
    tools = Passage("tools", f"tools of {project.entity} {project.name}", 9000)
    history = [
        *PUBLIC_PREFIX,
        tools,
        _instructions(project),
        Passage("user", f"task {name}", rng.randint(60, 600)),
    ]
    for step in range(rng.randint(3, 7)):
        reply = output_passage(f"{name} {step}", rng.randint(100, 1200))
        yield list(history), reply
        history += [reply, Passage("tool_output", f"result {name} {step}", rng.randint(500, 9000))]
