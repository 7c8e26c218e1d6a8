"""A small ledger of three entities, and ways to make, read and damage its packs."""

import gzip

from cacheledger.core.events import DecisionEvent, Heartbeat
from tests.support.command import run
from tests.support.events import POLICY, T0, eviction, exposure, hit, labels, send, start, store

DAY = 86_400_000
GROUP = POLICY.replace(
    '"Beta", jurisdiction = "ae"', '"Beta", jurisdiction = "ae", projects.takeover = {}'
) + (
    '# A remark on the takeover.\n[[sharing]]\nid = "takeover"\nfrom = "beta"\nto = "gamma"\n'
    'sensitivities = ["internal"]\n'
)


def fill_ledger(ledger, requests=300):
    """Of 10 March, alpha has `requests` hits and five more entries."""
    ledger.apply_policy(GROUP, "policy", "officer")
    theirs = labels(owner="beta")
    send(
        ledger, [start(), Heartbeat(T0), store(), store("b", of=theirs), eviction(), eviction("b", of=theirs)]
    )
    send(ledger, [exposure(consumer="beta"), exposure(of=theirs), exposure(consumer="gamma", of=theirs)])
    send(ledger, [DecisionEvent(T0, "r", "alpha", "cached"), DecisionEvent(T0, "b", "beta", "refused")])
    mine = [hit(f"a{n}", project="claims") for n in range(requests)]
    others = [hit(f"b{n}", "beta", project="takeover", model="alpha") for n in range(requests * 3)]
    send(ledger, [*(each for pair in zip(mine, others, strict=False) for each in pair), *others[requests:]])
    send(ledger, [hit("late", at=T0 + DAY)])


def make_pack(home, path, *more, entity="alpha"):
    run(home, "pack", "--entity", entity, "--to", "2026-03-10", "--out", path, *more)
    return path


def verifier_key(home):
    return run(home, "key").stdout.strip()


def pack_lines(path):
    return gzip.decompress(path.read_bytes()).splitlines(keepends=True)
