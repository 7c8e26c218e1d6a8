"""Each rule of the decision, seen as cached tokens on a modelled cache."""

from typing import get_args

import msgspec
import pytest
from msgspec.structs import replace

from cacheledger.core.context import Context, Label
from cacheledger.core.controls import ControlTarget, KillSwitch, Purge
from cacheledger.core.enforcement.decision import isolated_ruling
from cacheledger.core.enforcement.explanation import explain_decision
from cacheledger.core.enforcement.ruling import Ruling, fork_value
from cacheledger.core.events import RestrictionCause, SegmentRestriction, Store
from cacheledger.core.keys import pseudonym
from tests.support.enforcing import ALI, ANA, BEN, GUS, PUBLIC, USER_TURN, ModelledEngine, part
from tests.support.events import T0
from tests.support.tracking import SECRET

MANUAL = part("document", range(400, 450), document="manual", version="1")
SHARING = '[[sharing]]\nid = "s"\nfrom = "alpha"\nto = "beta"\nsensitivities = ["internal", "confidential"]\n'


def named(kind, outside_id, entity="alpha"):
    return (pseudonym(SECRET, kind, entity, outside_id),)


def test_each_hit_stops_where_the_scope_leaves_the_caller_out_whatever_entities_may_share():
    engine = ModelledEngine(SHARING)
    assert [engine.ask(each, PUBLIC, MANUAL, USER_TURN) for each in (ANA, ANA, ALI, BEN, BEN)] == [
        0,
        350,
        250,
        200,
        350,
    ]


@pytest.mark.parametrize("page_size", [1, 16])
@pytest.mark.parametrize("outsider", [ALI, BEN, None, Context("beta", "chat", "ana", "c1", "t1")])
def test_an_outsider_learns_nothing_from_a_right_guess(outsider, page_size):
    counts = []
    for guess in (USER_TURN, part("user", range(900, 1000))):
        engine = ModelledEngine(page_size=page_size)
        engine.ask(ANA, PUBLIC, USER_TURN)
        counts.append(engine.ask(outsider, PUBLIC, guess))
    assert counts[0] == counts[1] <= 200


@pytest.mark.parametrize("last", [USER_TURN, MANUAL, part("user", range(9), subjects=("sam",), ttl_s=86_400)])
def test_the_next_turn_reuses_the_history_and_the_output(last):
    engine = ModelledEngine()
    engine.ask(ANA, PUBLIC, last, output=range(500, 521))
    history = (PUBLIC, last, part("output", range(500, 521)))
    assert engine.ask(replace(ANA, turn="t2"), *history, part("user", [7])) == 220 + len(last[1])


def test_output_does_not_take_the_wider_scope_of_its_prompt():
    engine = ModelledEngine()
    engine.ask(ANA, PUBLIC, output=range(500, 521))
    assert engine.ask(BEN, part("system", [*range(200), *range(500, 521)], scope="public")) == 200


@pytest.mark.parametrize(("preset", "next_turn"), [("balanced", 320), ("strict", 300)])
@pytest.mark.parametrize("type", ["tool_output", "scratchpad"])
def test_tool_outputs_and_scratchpads_cross_turns_only_when_balanced(preset, next_turn, type):
    engine, prompt = ModelledEngine(preset=preset), (PUBLIC, USER_TURN, part(type, range(20)))
    assert engine.twice(ANA, *prompt) == 320
    assert engine.ask(replace(ANA, turn="t2"), *prompt) == next_turn
    assert engine.ask(replace(ANA, conversation="c9"), *prompt) == 300


@pytest.mark.parametrize("change", ["weights", "tokenizer", "kv_dtype", "model", "adapter", "safety"])
def test_a_change_of_the_reuse_key_ends_all_reuse(change):
    engine = ModelledEngine()
    assert engine.twice(ANA, PUBLIC, USER_TURN) == 300
    if change == "safety":
        engine.policy = replace(
            engine.policy, enforcement=replace(engine.policy.enforcement, safety_version="2")
        )
    elif change == "model":
        engine.facts = engine.facts._replace(model="other")
    elif change != "adapter":
        engine.facts = engine.facts._replace(reuse_key={change: "new"})
    assert (
        engine.ask(ANA, PUBLIC, USER_TURN, reuse_key={"adapter": "x"} if change == "adapter" else None) == 0
    )


@pytest.mark.parametrize(("asked", "cached"), [("false", 300), ("true", 0)])
def test_sampling_counts_only_where_policy_asks(asked, cached):
    engine = ModelledEngine(f"[enforcement]\nreuse_key_sampling = {asked}")
    engine.ask(ANA, PUBLIC, USER_TURN, reuse_key={"sampling": "greedy"})
    assert engine.ask(ANA, PUBLIC, USER_TURN, reuse_key={"sampling": "warm"}) == cached


@pytest.mark.parametrize("schemas", [[part("tools", range(40))], []], ids=["rendered", "left out"])
def test_another_tool_set_ends_only_what_depends_on_it(schemas):
    engine = ModelledEngine()
    engine.ask(ANA, PUBLIC, *schemas, USER_TURN, reuse_key={"tools": "a"})
    assert engine.ask(ANA, PUBLIC, *schemas, USER_TURN, reuse_key={"tools": "b"}) == 200


@pytest.mark.parametrize("change", [{"version": "2"}, {"document": "other"}, {"subjects": ("sam",)}])
def test_equal_text_under_another_document_version_or_subject_is_not_reused(change):
    engine = ModelledEngine()
    engine.ask(ANA, PUBLIC, MANUAL)
    assert (
        engine.ask(
            ANA, PUBLIC, part("document", MANUAL[1], **{"document": "manual", "version": "1"} | change)
        )
        == 200
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((ANA, {"salt": "A"}), (ANA, {"salt": "B"})),
        ((ANA, {"salt": "X"}), (ANA, {"reuse_key": {"adapter": "X"}})),
        (
            (ANA, {"salt": "ab", "reuse_key": {"adapter": "c"}}),
            (ANA, {"salt": "a", "reuse_key": {"adapter": "bc"}}),
        ),
        ((Context("alpha", "ab", "c"), {}), (Context("alpha", "a", "bc"), {})),
    ],
)
def test_salts_adapters_and_ids_never_run_together_even_if_the_engine_loses_the_salt(first, second):
    engine, user_turn = ModelledEngine(), part("user", range(50), scope="user")
    assert engine.twice(first[0], user_turn, **first[1]) == 50
    assert engine.ask(second[0], user_turn, **second[1]) == 0


@pytest.mark.parametrize(
    ("context", "last", "asked", "cause", "kept"),
    [
        (None, USER_TURN, {}, (0, "no_context"), 0),
        (ANA, part("user", range(9), [Label(scope="public")]), {}, (0, "widening"), 0),
        (ANA, USER_TURN, {"tampered": True}, (0, "widening"), 0),
        (Context("alpha", conversation="c1"), USER_TURN, {}, (1, "missing_id"), 200),
        (ANA, part("user", range(9), scope="none"), {}, (1, "scope_none"), 200),
        (ANA, part("user", range(9), ttl_s=0), {}, (1, "no_lifetime"), 200),
        (ANA, part("user", range(9), sensitivity="secret"), {}, (1, "secret"), 200),
        (ANA, USER_TURN, {"credentials": {1: "Private Key"}}, (1, "credential"), 200),
        (BEN, part("document", range(9), owner="alpha"), {}, (1, "other_owner"), 200),
    ],
)
def test_from_a_restriction_on_nothing_is_reused_or_stored(context, last, asked, cause, kept):
    engine = ModelledEngine()
    assert engine.twice(context, PUBLIC, last, output=range(9), **asked) == kept
    assert (engine.causes, engine.events.tokens(Store)) == ([cause], kept)


def test_a_restricted_request_does_not_read_what_it_stored_before():
    engine = ModelledEngine()
    engine.ask(ANA, PUBLIC, USER_TURN)
    assert engine.ask(ANA, PUBLIC, USER_TURN, credentials={1: "rule"}) == 200
    assert engine.events[-1].segments[1].labels.sensitivity == "secret"
    engine.controls = None
    assert (engine.ask(ANA, PUBLIC, USER_TURN), engine.causes) == (0, [(0, "stale_controls")])


def test_a_sensitivity_that_may_not_sit_in_one_of_the_engines_tiers_is_not_stored():
    engine = ModelledEngine('[sensitivities.confidential]\ntiers = ["device"]')
    assert engine.twice(ANA, PUBLIC, USER_TURN) == 300
    engine.facts = engine.facts._replace(tiers=("device", "host"))
    assert (engine.ask(ANA, PUBLIC, USER_TURN), engine.causes) == (200, [(1, "tier")])


@pytest.mark.parametrize("context", [GUS, Context("unheard-of", user="u")])
@pytest.mark.parametrize(("choice", "cached"), [("refuse", None), ("uncached", 200)])
def test_data_that_may_not_be_here_or_has_no_known_place_is_refused_or_uncached(context, choice, cached):
    assert (
        ModelledEngine(f'[enforcement]\nresidency = "{choice}"').twice(context, PUBLIC, USER_TURN) == cached
    )


def test_a_transfer_permission_holds_to_its_last_day():
    engine = ModelledEngine(
        '[[transfers]]\nid = "t"\nfrom = "de"\nto = "ae"\nsensitivities = ["confidential"]\n'
        "valid_until = 2026-03-10"
    )
    assert engine.twice(GUS, PUBLIC, USER_TURN) == 300
    engine.now += 12 * 3_600_000
    assert engine.ask(GUS, PUBLIC, USER_TURN) is None


def test_neither_stale_controls_nor_a_dropped_context_need_get_round_a_refusal():
    engine = ModelledEngine('[enforcement]\nunlabelled = "refuse"')
    engine.controls = None
    assert [engine.ask(each, PUBLIC, USER_TURN) for each in (GUS, None, ANA)] == [None, None, 0]


def test_a_hot_prefix_is_computed_again_once_in_each_time_to_live():
    engine, cold = ModelledEngine(), []
    for second in range(300):
        engine.now = T0 + second * 1000
        if not engine.ask(ANA, part("system", range(9), scope="public", ttl_s=60)):
            cold.append(second)
        assert 0 < engine.ruling.expires_at(0) - engine.now <= 60_000
    assert cold[1] <= 60 and cold[1:] == list(range(cold[1], 300, 60))


def test_prefixes_expire_at_instants_spread_over_the_time_to_live():
    engine, tenths = ModelledEngine(), set()
    for number in range(100):
        engine.ask(ANA, part("system", [1, 2, number], scope="public", ttl_s=1000))
        tenths.add((engine.ruling.expires_at(0) - T0 - 1) // 100_000)
    assert tenths == set(range(10))


@pytest.mark.parametrize(
    ("target", "ana", "ben"),
    [
        (ControlTarget(), 0, 0),
        (ControlTarget(engine="dubai", model="m"), 0, 0),
        (ControlTarget(model="other"), 350, 350),
        (ControlTarget(entity="alpha"), 0, 350),
        (ControlTarget(entity="alpha", project="other"), 350, 350),
        (ControlTarget(type="user"), 250, 250),
        (ControlTarget(people=named("person", "ana")), 250, 350),
        (ControlTarget(documents=named("document", "manual")), 200, 350),
    ],
)
def test_a_switch_stops_reuse_from_the_first_segment_that_it_matches_until_lifted(target, ana, ben):
    engine, prompt = ModelledEngine(), (PUBLIC, MANUAL, USER_TURN)
    engine.ask(ANA, *prompt), engine.ask(BEN, *prompt)
    engine.control([KillSwitch(5, target)])
    assert (engine.twice(ANA, *prompt), engine.twice(BEN, *prompt)) == (ana, ben)
    engine.control()
    assert engine.ask(ANA, *prompt) == 350


@pytest.mark.parametrize(
    ("target", "cached"),
    [
        (ControlTarget(entity="alpha", people=named("person", "ana")), [250, 350, 350]),
        (ControlTarget(entity="alpha", documents=named("document", "manual")), [200, 250, 350]),
        (ControlTarget(entity="alpha"), [200, 250, 350]),
        (ControlTarget(), [0, 250, 200]),
    ],
)
def test_a_purge_puts_older_state_out_of_reach_and_caching_starts_afresh(target, cached):
    engine, prompt, callers = ModelledEngine(), (PUBLIC, MANUAL, USER_TURN), (ANA, ALI, BEN)
    for each in callers:
        engine.ask(each, *prompt)
    engine.control(purges=[Purge(5, target)])
    assert [engine.ask(each, *prompt) for each in callers] == cached
    assert [engine.ask(each, *prompt) for each in callers] == [350, 350, 350]


def test_a_purged_persons_words_are_out_of_reach_of_those_who_shared_them():
    engine, user_turn = ModelledEngine(), part("user", range(50), scope="entity")
    engine.ask(ANA, PUBLIC, user_turn)
    engine.control(purges=[Purge(5, ControlTarget(entity="alpha", people=named("person", "ana")))])
    assert engine.ask(ALI, PUBLIC, user_turn) == engine.ask(ALI, PUBLIC, part("document", range(50))) == 200


def test_an_earlier_purge_that_finishes_neither_undoes_a_later_one_nor_costs_a_hit():
    engine, first, second = ModelledEngine(), Purge(5, ControlTarget()), Purge(6, ControlTarget())
    engine.ask(ANA, PUBLIC, USER_TURN)
    engine.control(purges=[first, second])
    engine.ask(ANA, PUBLIC)
    engine.control(purges=[second])
    assert engine.ask(ANA, PUBLIC, USER_TURN) == 200


def test_a_fork_value_is_no_token_fits_a_signed_word_and_keeps_tokens_apart():
    ruling = isolated_ruling("fault", "nonce", SECRET)
    values = {fork_value(ruling.salts[0], token) for token in (*range(1000), 1_000_000 + 2**62 - 1)}
    assert len(values) == 1001 and all(2**62 <= value < 2**63 for value in values)
    assert msgspec.json.decode(msgspec.json.encode(ruling), type=Ruling) == ruling
    assert (ruling.store_limit, ruling.salts != isolated_ruling("fault", "another", SECRET).salts) == (
        0,
        True,
    )


def test_every_cause_has_words_of_its_own():
    told = explain_decision(
        False, [], [SegmentRestriction(0, cause) for cause in get_args(RestrictionCause)], {}
    )
    assert len({step.explanation for step in told}) == len(get_args(RestrictionCause))
