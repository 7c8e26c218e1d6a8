"""With `missing_id = "nearest"`, a scope that needs a missing id gets the narrowest one that is there."""

from itertools import pairwise, product
from typing import get_args

import pytest

from cacheledger.core.context import Context
from cacheledger.core.controls import ControlTarget, KillSwitch, Purge
from cacheledger.core.keys import pseudonym
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.scopes import Identity, Scope, missing_ids, nearest_scope, scope_allows
from tests.support.enforcing import USER_TURN, ModelledEngine, part
from tests.support.tracking import SECRET

NEAREST = '[enforcement]\nmissing_id = "nearest"\n'
TEAM = Context("alpha")
AGENT_LOOP = [
    part(type, range(10 * number, 10 * number + 10))
    for number, type in enumerate(["system", "tools", "user", *["tool_input", "tool_output", "output"] * 3])
]


@pytest.mark.parametrize(
    ("context", "api_key", "scopes", "missing"),
    [
        (Context("alpha", "p", "u", "c"), "7", ["user", "user+conversation"], ()),
        (Context("alpha", "p", "u"), "7", ["user", "user"], ("conversation",)),
        (Context("alpha", "p", conversation="c"), "7", ["conversation", "conversation"], ("user",)),
        (Context("alpha", "p"), "7", ["project", "project"], ("user", "conversation")),
        (TEAM, "7", ["api_key", "api_key"], ("user", "conversation")),
        (Context("alpha", turn="t"), None, ["entity", "entity"], ("user", "conversation")),
    ],
)
def test_the_labels_name_the_scope_used_and_the_ids_that_were_missing(context, api_key, scopes, missing):
    spans = map(Span, ["system", "user", "tool_output"])
    system, *rest = label_prompt(ModelledEngine(NEAREST).policy, context, spans, SECRET, api_key).segments
    assert (system.scope, system.missing_ids) == ("entity", ())
    assert [each.scope for each in rest] == scopes
    assert rest[-1].missing_ids == missing


def test_the_nearest_scope_keeps_every_id_that_is_there_and_still_narrows_along_a_prompt():
    scopes = [each for each in get_args(Scope) if each not in ("none", "public", "api_key")]
    for ids, wide, narrow in product(product([None, "x"], repeat=5), scopes, scopes):
        identity = Identity("alpha", *ids)
        used = nearest_scope(narrow, identity)
        assert not missing_ids(used, identity)
        assert scope_allows("entity", used)
        if scope_allows(wide, narrow):
            assert scope_allows(nearest_scope(wide, identity), used)


@pytest.mark.parametrize("preset", ["balanced", "strict"])
@pytest.mark.parametrize(
    "context", [TEAM, Context("alpha", "p"), Context("alpha", user="u"), Context("alpha", conversation="c")]
)
def test_an_agent_loop_keeps_every_hit_its_own_output_included(preset, context):
    engine = ModelledEngine(NEAREST, preset=preset)
    engine.ask(context, *AGENT_LOOP[:3], output=range(30, 40), api_key="7")
    for done, sent in pairwise([3, 5, 8, 11]):
        cached = engine.ask(context, *AGENT_LOOP[:sent], output=range(10 * sent, 10 * sent + 10), api_key="7")
        assert (cached, engine.causes) == (10 * done + 9, [])  # The last token of an output has no state.


def test_another_key_shares_only_what_the_whole_entity_may():
    engine = ModelledEngine(NEAREST)
    assert engine.twice(TEAM, *AGENT_LOOP, api_key="7") == 120
    assert engine.ask(TEAM, *AGENT_LOOP, api_key="8") == 20
    assert engine.ask(TEAM, *AGENT_LOOP) == 20
    assert engine.ask(Context("alpha", user="u"), *AGENT_LOOP, api_key="7") == 20
    assert engine.ask(Context("beta"), *AGENT_LOOP, api_key="7") == 0


@pytest.mark.parametrize(
    ("policy", "labels", "cause"),
    [
        ("", {}, "missing_id"),
        (NEAREST, {"scope": "none"}, "scope_none"),
        (NEAREST, {"sensitivity": "secret"}, "secret"),
        (NEAREST + '[sensitivities.confidential]\nwidest_scope = "user"', {}, "missing_id"),
    ],
)
def test_what_is_never_widened_stays_uncached(policy, labels, cause):
    engine = ModelledEngine(policy)
    assert engine.twice(TEAM, part("user", range(10), **labels), api_key="7") == 0
    assert engine.causes == [(0, cause)]


def test_a_ceiling_still_holds_after_the_sensitivity_has_risen_past_it():
    policy = ModelledEngine(NEAREST + '[sensitivities.confidential]\nwidest_scope = "user"').policy
    spans = [USER_TURN[0], part("user", (), sensitivity="personal")[0]]
    assert label_prompt(policy, TEAM, spans, SECRET, "7").output.scope == "user"


def test_a_request_with_no_entity_has_no_nearest_id():
    assert ModelledEngine(NEAREST).twice(None, USER_TURN) == 0


def test_controls_on_a_person_reach_their_tool_results_and_spare_a_key_that_names_nobody():
    engine, ana = ModelledEngine(NEAREST), Context("alpha", user="ana")
    target = ControlTarget(entity="alpha", people=(pseudonym(SECRET, "person", "alpha", "ana"),))
    for context in (ana, TEAM):
        engine.ask(context, *AGENT_LOOP, api_key="7")
    for switches, purges in (([KillSwitch(1, target)], []), ([], [Purge(2, target)])):
        engine.control(switches, purges)
        assert [engine.ask(each, *AGENT_LOOP, api_key="7") for each in (ana, TEAM)] == [20, 120]
    engine.control(purges=[Purge(3, ControlTarget(entity="alpha"))])
    assert engine.ask(TEAM, *AGENT_LOOP, api_key="7") == 0
