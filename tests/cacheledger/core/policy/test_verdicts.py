import pytest

from cacheledger.core.fold import PolicyEvaluator
from cacheledger.core.policy.model import PolicyHistory, PolicyVersion
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.policy.verdicts import EXPLANATIONS, Transfer
from cacheledger.core.scopes import Identity, shared_scopes
from cacheledger.core.times import parse_instant
from tests.support.events import POLICY, T0, exposure, hit, labels, store

SHARING = '[[sharing]]\nid = "s"\nfrom = "alpha"\nto = "beta"\nsensitivities = ["confidential"]\n'
TRANSFER = """[[transfers]]
id = "scc"
from = "de"
to = "ae"
sensitivities = ["confidential"]
valid_until = 2026-03-10
"""


def judge(*texts):
    parsed = [parse_policy(text) for text in texts]
    return PolicyEvaluator(
        PolicyHistory(PolicyVersion(n, at, policy) for n, (policy, at) in enumerate(parsed, 1))
    )


def found(event, extra="", engine="dubai"):
    verdict = judge(POLICY + extra).verdict(engine, event)[1]
    findings = [(each.code, each.certainty) for each in verdict.findings] if verdict else []
    assert set(findings) <= EXPLANATIONS.keys()
    return [" ".join(each) for each in findings]


def between(scope, writer, consumer):
    shared, possible = shared_scopes(Identity("alpha", *writer), Identity("alpha", *consumer))
    return found(exposure(of=labels(scope=scope), shared=shared, possible=possible))


@pytest.mark.parametrize(
    ("scope", "writer", "consumer", "expected"),
    [
        ("entity", ("p", "u"), ("q", "v"), None),
        ("project", ("p", "u"), ("q", "u"), "violation"),
        ("user", ("p", "u"), ("q", "u"), None),
        ("project+user", ("p", "u"), ("q", "u"), "violation"),
        ("user", ("p", "u"), ("p", None), "unknown"),
        ("user", ("p", None), ("p", None), "unknown"),
        ("project+user", ("p", None), ("q", None), "violation"),
        ("conversation", ("p", "u", "c", "1"), ("p", "u", "c", "2"), None),
        ("turn", ("p", "u", "c", "1"), ("p", "u", "c", "2"), "violation"),
        ("turn", ("p", "u", "c", "1"), ("p", "u", "d", "1"), "violation"),
        ("none", ("p", "u", "c", "1"), ("p", "u", "c", "1"), "violation"),
    ],
)
def test_a_recipient_must_share_every_id_of_the_scope(scope, writer, consumer, expected):
    assert between(scope, writer, consumer) == ([f"out_of_scope {expected}"] if expected else [])


def test_ids_are_qualified_by_entity():
    assert shared_scopes(Identity("alpha", "p", "u"), Identity("beta", "p", "u")) == ("public", "public")


def test_sharing_between_entities_is_directed_and_names_its_sensitivities():
    assert found(exposure(consumer="beta")) == ["cross_entity violation"]
    assert found(exposure(consumer="beta"), SHARING) == []
    assert found(exposure(consumer="alpha", of=labels(owner="beta")), SHARING) == ["cross_entity violation"]
    assert found(exposure(consumer="beta", of=labels(sensitivity="personal")), SHARING) == [
        "cross_entity violation"
    ]


def test_sharing_does_not_widen_a_narrower_scope():
    assert found(exposure(consumer="beta", of=labels(scope="user")), SHARING) == ["out_of_scope violation"]


def test_an_owner_needs_permission_to_hit_state_that_another_entity_wrote():
    assert found(exposure(consumer="alpha", writer_entity="beta")) == ["cross_entity violation"]


def test_a_ceiling_in_the_policy_binds_whatever_the_label_said():
    ceiling = '[sensitivities.confidential]\nwidest_scope = "user"'
    assert found(exposure(), ceiling) == ["out_of_scope violation"]


def test_a_first_write_abroad_is_a_finding_though_nobody_reuses_it():
    assert found(store(of=labels(owner="gamma"))) == ["residency_stored violation"]
    assert found(store(of=labels("system", "public", "public", "gamma"))) == []


def test_a_transfer_holds_through_its_last_day_and_no_longer():
    german, court = labels(owner="gamma"), judge(POLICY + TRANSFER)
    last, after = (store(of=german, at=parse_instant("2026-03-11") + offset) for offset in (-1, 0))
    assert court.verdict("dubai", last)[1].transfers == (Transfer("engine", "de", "ae", "scc"),)
    assert court.verdict("dubai", last)[1].findings == ()
    assert [each.code for each in court.verdict("dubai", after)[1].findings] == ["residency_stored"]


def test_the_recipients_jurisdiction_is_judged_separately():
    assert found(exposure(consumer="gamma"), TRANSFER) == [
        "cross_entity violation",
        "residency_consumer violation",
    ]
    assert found(exposure(consumer="gamma", of=labels(owner="gamma"))) == ["residency_served violation"]


def test_a_free_zone_is_not_its_country():
    assert found(store(), '[engines.zone]\njurisdiction = "difc"', "zone") == ["residency_stored violation"]


def test_missing_facts_are_unknown_and_never_clean():
    assert found(store(), engine="unlisted") == ["residency_stored unknown"]
    assert found(exposure(writer=None)) == ["writer_unknown unknown"]
    assert found(exposure(consumer=None)) == ["cross_entity unknown", "residency_consumer unknown"]
    assert found(hit(entity=None)) == ["unlabelled unknown"]


def test_a_hit_across_two_salts_is_a_finding():
    assert found(exposure(salts_differ=True)) == ["salt_ignored violation"]


def test_cached_above_prompt_is_flagged():
    assert found(hit(prompt=100, cached=140)) == ["count_mismatch unknown"]
    assert found(hit(prompt=100, cached=100)) == found(hit(cached=None)) == []


def test_each_event_is_judged_under_the_version_of_its_own_time_in_any_order():
    court = judge(POLICY, POLICY.replace("2026-01-01", "2026-03-10T12:00:00Z") + SHARING)
    verdicts = [court.verdict("dubai", exposure(consumer="beta", at=at)) for at in (T0, T0 - 1, T0 + 1)]
    assert [(version, len(verdict.findings)) for version, verdict in verdicts] == [(2, 0), (1, 1), (2, 0)]
