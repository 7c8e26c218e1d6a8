"""Enforce mode with faults put in on purpose, which no real server would show."""

from array import array
from types import SimpleNamespace

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.context import Context, ContextResult, Label
from cacheledger.core.controls import Controls, ControlTarget, KillSwitch, PolicyText, Purge
from cacheledger.core.enforcement.ruling import EngineFacts
from cacheledger.core.enforcement.targets import first_covered
from cacheledger.core.events import MAX_SUBJECTS
from cacheledger.core.keys import pseudonym
from cacheledger.engine.faults import RequestRefused
from cacheledger.engine.frontend import enforcing_annotator
from cacheledger.engine.frontend.annotator import Annotator, HttpCall, TokenizedPrompt
from cacheledger.engine.frontend.token_offsets import Vocabulary
from cacheledger.engine.request_metadata import FORKS_PARAM, STORE_UNTIL_PARAM
from cacheledger.engine.settings import read_settings
from cacheledger.engine.tracker.metadata import request_from_metadata
from cacheledger.transport.controls.receiver import ControlsState
from cacheledger.transport.controls.signed_policy import SignedPolicy
from sglang_hooks.scheduler.cache_keys import CacheKeyHooks
from sglang_hooks.unsupported_flags import find_unsupported_flags
from sglang_hooks.versions import Sglang05, Sglang1
from tests.conformance.rig import BERLIN, ENGINE, GULF, POLICY

TOKENS = array("q", range(10, 20))
REWRITTEN = "Cafe\u0301 menus"  # A tokenizer that normalises text changes these bytes.


@pytest.fixture
def decide(tmp_path, monkeypatch):
    monkeypatch.setenv("CACHELEDGER_HOME", str(tmp_path))
    monkeypatch.setenv("CACHELEDGER_ENGINE", ENGINE)

    def decided(
        entity=GULF,
        *,
        age_s=0,
        policy=POLICY,
        labels=(),
        published=True,
        adapter=None,
        salt=None,
        text=None,
        body=None,
        **in_force,
    ):
        controls = Controls("ledger", 1, 0, (PolicyText(1, policy),), **in_force)
        state = ControlsState(controls, now_ms() - age_s * 1000) if published else ControlsState()
        live = enforcing_annotator.LiveEngine(EngineFacts(ENGINE, "m"), lambda _: None)
        endpoint = "/v1/responses" if body else None
        call = HttpCall(
            0,
            endpoint,
            body or {},
            identity=ContextResult(Context(entity, "p", "u", labels=labels), "signed"),
        )
        prompt = TokenizedPrompt(TOKENS, text, adapter=adapter, salts={"cache_salt": salt})
        vocabulary = Vocabulary(dict(zip("Café menus", TOKENS, strict=True)), ()) if text else None
        return enforcing_annotator.EnforcingAnnotator(
            read_settings(), vocabulary, SignedPolicy(lambda: state), live
        ).annotate(call, prompt)

    return decided


def isolation_causes(metadata):
    assert metadata.store_until == 0
    return [each.cause for each in metadata.decision.restrictions]


def test_controls_that_are_stale_absent_or_unreadable_share_nothing(decide):
    assert decide(age_s=55).store_until is None
    for metadata in (decide(age_s=61), decide(published=False), decide(policy="format = 2")):
        assert isolation_causes(metadata)[0] == "stale_controls"


def test_an_engine_that_requires_a_policy_serves_nobody_without_one(decide, monkeypatch):
    monkeypatch.setenv("CACHELEDGER_REQUIRE_POLICY", "1")
    for lacking in ({"published": False}, {"policy": "format = 2"}):
        with pytest.raises(RequestRefused, match="no signed policy") as caught:
            decide(**lacking)
        assert caught.value.status_code == 503
    assert isolation_causes(decide(age_s=600)) == ["stale_controls"]


def test_history_that_has_lost_its_labels_is_never_stored(decide):
    body = {"instructions": "Café", "input": "us"}
    assert decide(text="Café menus", body=body).store_until is None
    metadata = decide(text="Café menus", body=body | {"previous_response_id": "resp_1"})
    assert (metadata.store_until, metadata.decision.restrictions[0].cause) == (len("Café"), "scope_none")


def test_stale_controls_still_refuse_by_their_last_policy(decide):
    with pytest.raises(RequestRefused) as caught:
        decide(BERLIN, age_s=600)
    assert caught.value.status_code == 403


@pytest.mark.parametrize("step", ["decide", "_with_misaddressed_labels", "DecisionInput"])
def test_a_fault_in_deciding_shares_nothing(decide, monkeypatch, step):
    monkeypatch.setattr(enforcing_annotator, step, None)
    first, second = decide(), decide()
    assert isolation_causes(first) == ["fault"] and first.forks != second.forks


def test_a_fault_in_finding_boundaries_is_no_way_round_a_refusal(decide, monkeypatch):
    monkeypatch.setattr(enforcing_annotator, "_with_misaddressed_labels", None)
    with pytest.raises(RequestRefused, match="berlin-insurer"):
        decide(BERLIN)


def test_too_many_data_subjects_is_a_400_that_names_the_limit(decide):
    labels = tuple(Label(subjects=(str(n),)) for n in range(MAX_SUBJECTS + 1))
    with pytest.raises(RequestRefused, match=f"the limit is {MAX_SUBJECTS}") as caught:
        decide(labels=labels)
    assert caught.value.status_code == 400


def test_an_adapter_and_a_salt_of_one_name_are_different_scopes(decide):
    assert len({decide(adapter="X").forks, decide(salt="X").forks, decide().forks, decide().forks}) == 3


def test_an_observing_engine_prefers_the_signed_policy_to_its_file_once_that_is_in_force(decide, tmp_path):
    rule = 'effective = {}\nsegments.user.scope = "{}"'
    (tmp_path / "policy.toml").write_text(rule.format("1970-01-01", "entity"))
    controls = Controls("ledger", 1, 0, (PolicyText(1, rule.format("1970-01-02", "project")),))
    annotator = Annotator(read_settings(), None, SignedPolicy(lambda: ControlsState(controls)))
    annotated = [
        annotator.annotate(HttpCall(day * 86_400_000_000 + 5_000_000), TokenizedPrompt(TOKENS))
        for day in (0, 2)
    ]
    assert [metadata.labelled.segments[0].scope for metadata in annotated] == ["entity", "project"]


def scheduled(params, *, windowed=False):
    """The look-up key of a request with these parameters, and how far it is then stored."""
    stored = []
    cache = SimpleNamespace(
        supports_mamba=lambda: False,
        supports_swa=lambda: windowed,
        checkpoint=lambda req, up_to: stored.append(up_to),
    )
    keys = CacheKeyHooks()
    keys.activate(cache)
    req = SimpleNamespace(
        rid="r",
        sampling_params=SimpleNamespace(custom_params=params),
        full_untruncated_fill_ids=TOKENS,
        skip_radix_cache_insert=False,
    )
    key = keys.look_up_key(lambda *_: SimpleNamespace(token_ids=TOKENS, limit=None), cache, req)
    cache.checkpoint(req, up_to=len(TOKENS))
    return key, stored


def test_the_key_is_forked_and_the_models_input_is_not(decide):
    metadata = decide(labels=(Label(start=6, sensitivity="secret"),))
    params = metadata.to_params()
    key, stored = scheduled(params)
    assert [at for at, token in enumerate(key.token_ids) if token >= 2**62] == [0, 6]
    assert (key.limit, stored, list(TOKENS)) == (6, [6], list(range(10, 20)))
    assert scheduled(params, windowed=True)[1] == []


@pytest.mark.parametrize(
    "params",
    [
        None,
        ["not a table"],
        {FORKS_PARAM: [], STORE_UNTIL_PARAM: None},
        {FORKS_PARAM: [3, 1], STORE_UNTIL_PARAM: None},
        {FORKS_PARAM: [0, 1]},
        {FORKS_PARAM: [0, 1, 5, "x"], STORE_UNTIL_PARAM: None},
    ],
)
def test_a_request_with_no_usable_decision_matches_and_stores_nothing(params):
    key, stored = scheduled(params)
    assert (key.limit, stored) == (0, [])


def test_each_setting_that_enforce_mode_refuses_is_named_and_the_defaults_pass():
    usual = {"disaggregation_mode": "null", "pp_size": 1, "speculative_algorithm": "EAGLE"}
    lifted = {"hicache_storage_backend": "file", "tokenizer_worker_num": 2}
    assert find_unsupported_flags((usual | lifted).get, Sglang1()) == []
    odd = lifted | {"enable_lmcache": True, "disaggregation_mode": "prefill", "smg_grpc_mode": True}
    named = ["--enable-lmcache builds", "--disaggregation-mode prefill ", "--smg-grpc-mode has"]
    named.append("--tokenizer-worker-num 2 starts HTTP workers that load no plugin")
    found = find_unsupported_flags(odd.get, Sglang05())
    assert all(line.startswith(flag) for line, flag in zip(found, named, strict=True))


@pytest.mark.parametrize(
    "setting", [{"hicache_storage_backend": "kvcr"}, {"hicache_host_memory_mode": "buffer_only"}]
)
def test_a_storage_tier_that_no_test_has_run_stays_refused(setting):
    ((name, value),) = setting.items()
    (found,) = find_unsupported_flags(setting.get, Sglang1())
    assert found.startswith(f"--{name.replace('_', '-')} {value} ")


def test_a_setting_that_a_release_has_renamed_is_not_taken_to_be_off():
    def setting(name):
        if name == "enable_flexkv":
            raise AttributeError(name)

    (found,) = find_unsupported_flags(setting, Sglang1())
    assert found.startswith("--enable-flexkv is gone from this SGLang")


FOREIGN = {"type": "document", "owner": BERLIN, "sensitivity": "personal", "document": "file"}


def test_a_fault_or_a_label_for_the_other_kind_of_route_does_not_hide_whose_data_it_is(decide, monkeypatch):
    with pytest.raises(RequestRefused, match=f"personal data of {BERLIN}"):
        decide(labels=(Label(message=1, **FOREIGN),))
    monkeypatch.setattr(enforcing_annotator, "_with_misaddressed_labels", None)
    with pytest.raises(RequestRefused, match=f"personal data of {BERLIN}"):
        decide(labels=(Label(end=4, **FOREIGN),))


def test_data_in_text_that_the_tokenizer_rewrote_is_still_refused(decide):
    with pytest.raises(RequestRefused, match=f"personal data of {BERLIN}"):
        decide(labels=(Label(end=4, **FOREIGN),), text=REWRITTEN)


@pytest.mark.parametrize("document", ["first", "second"])
def test_a_document_in_text_that_the_tokenizer_rewrote_is_still_switched_off_and_purged(decide, document):
    labels = (Label(end=2, document="first"), Label(start=2, end=4, document="second"))
    before = decide(labels=labels, text=REWRITTEN)
    target = ControlTarget(documents=(pseudonym(read_settings().keys.pseudonym, "document", GULF, document),))
    switched = decide(labels=labels, text=REWRITTEN, switches=(KillSwitch(1, target),))
    assert isolation_causes(switched) == ["kill_switch"]
    assert decide(labels=labels, text=REWRITTEN, purges=(Purge(1, target),)).forks[0] != before.forks[0]
    request = request_from_metadata(before, "r", "m", len(TOKENS))
    assert request.starts[first_covered(Purge(1, target), request.labelled, ENGINE, "m")] == 0


@pytest.mark.parametrize(("tokens", "lengths"), [(50, (2, 2, 46)), (3, (2, 1, 0))])
def test_a_prompt_that_the_scheduler_pads_or_cuts_keeps_its_segments_for_purges(decide, tokens, lengths):
    metadata = decide(labels=(Label(start=2, end=4, document="file"),))
    request = request_from_metadata(metadata, "r", "m", tokens)
    assert (request.labelled, tuple(request.lengths)) == (metadata.labelled, lengths)
