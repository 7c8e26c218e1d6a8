"""An operator who purges a real server, and callers whose prompts have known parts."""

from cacheledger.core.context import Label
from cacheledger.core.events import Eviction, PurgeProgress
from ledger.services.controls.targets import TargetSelection, resolve_target
from tests.conformance.rig import GULF, token_ids
from tests.support.servers import wait_until

PUBLIC, DOCUMENT, QUESTION = 32, 32, 17
SHARED, WHOLE = PUBLIC + DOCUMENT, PUBLIC + DOCUMENT + QUESTION - 1
"""The most that a colleague, and the asker, can find cached. Both fall on a page of 16."""


def ask(rig, topic, user, entity=GULF, question="first", new_tokens=1, ttl_s=None):
    """A public prefix, the entity's document named `topic`, then the user's question."""
    labels = (
        Label(start=0, end=PUBLIC, type="system", scope="public", sensitivity="public"),
        Label(start=PUBLIC, end=SHARED, type="document", document=topic, ttl_s=ttl_s),
    )
    prompt = token_ids(topic, SHARED) + token_ids(question, QUESTION)
    return rig.generate(prompt, rig.signed(entity, user, labels=labels), new_tokens)


def cached_tokens(*args, **kwargs):
    return ask(*args, **kwargs)["cached_tokens"]


def start_purge(rig, **selection):
    return rig.admin_action("purge", resolve_target(rig.ledger, TargetSelection(**selection)))


def completed(rig, purge):
    """The purge's last report. It is then closed, so the old keys return and would find whatever was left."""

    def complete():
        reports = rig.read(PurgeProgress, purge=purge)
        return reports and not (reports[-1].remaining or reports[-1].in_flight or reports[-1].unobserved)

    wait_until(complete, "the purge to complete", 60)
    rig.admin_action("close_purge", purge)
    return rig.read(PurgeProgress, purge=purge)[-1]


def evicted(rig, answer, cause):
    return sum(each.tokens for each in rig.read(Eviction, writer=rig.hit(answer["id"]).request, cause=cause))


def check_purge(rig):
    """A person's state is evicted and nobody else's. Ranks that differed on that would hang or crash."""
    first = ask(rig, "purged-person", "ana")
    assert (cached_tokens(rig, "purged-person", "bo"), cached_tokens(rig, "purged-person", "ana")) == (
        SHARED,
        WHOLE,
    )

    report = completed(rig, start_purge(rig, entity=GULF, person="ana"))

    assert report.evicted["device"] >= evicted(rig, first, "purge") >= QUESTION - 1
    assert evicted(rig, first, "purge") <= QUESTION + 1
    assert (cached_tokens(rig, "purged-person", "bo"), cached_tokens(rig, "purged-person", "ana")) == (
        WHOLE,
        SHARED,
    )
