"""Random tenants, labels and controls, through the cache model, the tracker and the ledger's evaluator."""

from collections import Counter
from random import Random
from typing import get_args

from msgspec.structs import replace

from cacheledger.core.context import Context, Label
from cacheledger.core.controls import ControlTarget, KillSwitch, Purge
from cacheledger.core.enforcement.targets import first_covered, matches
from cacheledger.core.events import Exposure, Reuse, SegmentType, Store
from cacheledger.core.fold import PolicyEvaluator
from cacheledger.core.keys import pseudonym
from cacheledger.core.policy.model import PolicyHistory, PolicyVersion
from cacheledger.core.scopes import SENSITIVITIES, DeclaredScope
from tests.support.enforcing import ModelledEngine, part
from tests.support.tracking import SECRET

SEEDS, REQUESTS = 40, 200
ENTITIES = ["alpha", "alpha", "alpha", "beta", "gamma", "unplaced"]
TYPES, SCOPES = get_args(SegmentType), get_args(DeclaredScope)
NARROWEST_FIRST = ("conversation", "user", "project", "api_key", "entity")
POLICIES = [
    '[[sharing]]\nid = "s"\nfrom = "alpha"\nto = "beta"\nsensitivities = ["internal", "confidential"]',
    '[[sharing]]\nid = "g"\nfrom = "alpha"\nto = "gamma"\nsensitivities = ["internal", "confidential"]',
    '[[transfers]]\nid = "t"\nfrom = "de"\nto = "ae"\nsensitivities = ["internal", "confidential"]',
    '[enforcement]\nresidency = "uncached"',
    '[segments.system]\nscope = "public"',
    '[segments.user]\nscope = "entity"',
    '[sensitivities.personal]\nwidest_scope = "project"\nlongest_ttl_s = 20',
    '[sensitivities.internal]\ntiers = ["host"]',
]


def maybe(rng, share, values):
    return rng.choice(values) if rng.random() < share else None


def a_label(rng, share):
    choices = {
        "type": TYPES,
        "scope": SCOPES,
        "sensitivity": SENSITIVITIES,
        "owner": ENTITIES,
        "ttl_s": [0, 5, 30],
        "document": "ab",
        "version": "12",
        "subjects": [("a",), ("b",)],
    }
    return {
        name: value for name, values in choices.items() if (value := maybe(rng, share, values)) is not None
    }


def a_prompt(rng):
    """With so few tokens and lengths, prompts overlap whatever their labels and boundaries."""
    return [
        part(
            rng.choice(["system", "user", "document", *TYPES[: 4 * number]]),
            [int(rng.random() < 0.05) for _ in range(rng.choice([2, 2, 3]))],
            [Label(**a_label(rng, 0.15))] if rng.random() < 0.1 else [],
            **a_label(rng, 0.12),
        )
        for number in range(rng.randint(1, 4))
    ]


def a_target(rng):
    entity = rng.choice(ENTITIES)
    person, document, conversation = (
        (pseudonym(SECRET, kind, entity, rng.choice("ab")),) if rng.random() < 0.3 else ()
        for kind in ("person", "document", "conversation")
    )
    narrow = (maybe(rng, 0.2, "ab"), maybe(rng, 0.2, TYPES), person, conversation, document)
    return ControlTarget(None, None, maybe(rng, 0.8, [entity]), *narrow)


def faults(seed, enforcing, missing_id):
    rng, found = Random(seed), Counter()
    text = "\n".join(each for each in POLICIES if rng.random() < 0.4)
    preset, page_size = rng.choice(["strict", "balanced"]), rng.choice([1, 1, 2])
    engine = ModelledEngine(text, page_size, rng.choice([None, 200]), enforcing, preset=preset)
    engine.policy = replace(
        engine.policy, enforcement=replace(engine.policy.enforcement, missing_id=missing_id)
    )
    has_id = 0.9 if missing_id == "uncached" else rng.choice([0.1, 0.5])
    evaluator = PolicyEvaluator(PolicyHistory([PolicyVersion(1, 0, engine.policy)]))
    prompts, switches, purges, purged_at = [a_prompt(rng) for _ in range(8)], [], [], {}
    for number in range(REQUESTS):
        engine.now += 500
        if rng.random() < 0.05:
            switches = [KillSwitch(number, a_target(rng))] if rng.random() < 0.5 else []
        if rng.random() < 0.06:
            purges.append(Purge(number, a_target(rng)))
            purged_at[number] = engine.now
        engine.control(switches, purges)
        context = Context(rng.choice(ENTITIES), *(maybe(rng, has_id, "aab") for _ in range(4)))
        prompt, salt = rng.choice(prompts), maybe(rng, 0.1, "ab")
        engine.events.clear()
        api_key = maybe(rng, 0.8, "12")
        engine.ask(maybe(rng, 0.95, [context]), *prompt, output=[0, 0, 0], salt=salt, api_key=api_key)
        for event in engine.events.of(Reuse, Exposure, Store):
            verdict = evaluator.verdict("dubai", event)[1]
            found.update(each.code for each in (verdict.findings if verdict else ()))
            writer = engine.requests[event.writer].labelled
            request = writer if type(event) is Store else engine.requests[event.request].labelled
            own = (*request.segments, request.output)[: event.segment + 1]
            found["switched off"] += any(
                matches(each.target, labels, request.identity, "dubai", "m")
                for each in switches
                for labels in own
            )
            found["secret"] += event.labels.sensitivity == "secret"
            if type(event) is Store:
                continue
            found[f"fine {type(event).__name__}"] += 1
            if event.labels.missing_ids:
                found["fine with the nearest id"] += 1
                nearest = next(name for name in NARROWEST_FIRST if getattr(writer.identity, name))
                found["beyond the nearest id"] += any(
                    getattr(writer.identity, name) != getattr(request.identity, name)
                    for name in ("entity", nearest)
                )
            ttl_s = event.labels.ttl_s
            found["expired"] += ttl_s is not None and event.at - event.written_at >= ttl_s * 1000
            for purge in purges:
                first = first_covered(purge, writer, "dubai", "m")
                covered = first is not None and first <= event.writer_segment
                found["purged"] += covered and event.written_at < purged_at[purge.id]
    return found


def over_all_seeds(enforcing, missing_id="uncached"):
    return sum((faults(seed, enforcing, missing_id) for seed in range(SEEDS)), Counter())


def test_enforcement_leaves_many_hits_and_none_that_breaks_a_rule():
    found = over_all_seeds(enforcing=True)
    assert found.keys() == {"fine Reuse", "fine Exposure"}
    assert min(found.values()) > 300


def test_the_nearest_id_leaves_no_hit_that_breaks_a_rule():
    found = over_all_seeds(enforcing=True, missing_id="nearest")
    assert found.keys() == {"fine Reuse", "fine Exposure", "fine with the nearest id"}
    assert min(found.values()) > 300


def test_traffic_with_missing_ids_is_served_beyond_the_nearest_id_with_enforcement_off():
    found = over_all_seeds(enforcing=False, missing_id="nearest")
    assert found.keys() >= {"beyond the nearest id", "out_of_scope"}


def test_the_same_traffic_breaks_every_rule_with_enforcement_off():
    assert over_all_seeds(enforcing=False).keys() >= {
        *("out_of_scope", "cross_entity", "salt_ignored", "tier_forbidden"),
        *("residency_stored", "residency_served", "residency_consumer"),
        *("switched off", "secret", "expired", "purged"),
    }
