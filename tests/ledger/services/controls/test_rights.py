"""Each service for controls, holds, erasure, cases and policies refuses a principal without its right."""

from datetime import date

import pytest

from cacheledger.core.errors import BadInput, Forbidden, NotFound
from ledger.access import EVERYONE, RIGHTS, Principal, Viewer, administrator
from ledger.analytics.reader import LedgerReader
from ledger.reports.catalogue.runner import run_report
from ledger.services.cases.grouping import group_findings
from ledger.services.cases.workflow import accept_case, acknowledge_case, assign_case, resolve_case
from ledger.services.controls.purges import abandon_purge, flush_cache, purge_cache
from ledger.services.controls.revalidation import revalidate
from ledger.services.controls.switches import pause_reuse, resumable_switches, resume_reuse
from ledger.services.controls.targets import TargetSelection
from ledger.services.controls.waiting import wait_for_engines
from ledger.services.policies import apply_policy, check_policy, read_policy
from ledger.services.privacy.erasure import erase, finish_erasure
from ledger.services.privacy.holds import lift_hold, place_hold
from ledger.services.privacy.lookups import look_up
from tests.support.events import POLICY, exposure, hit, send, start, store

ADMIN = administrator("all")
ALPHA, BETA = TargetSelection(entity="alpha"), TargetSelection(entity="beta")


def limited_to(*entities):
    return Principal("ann", dict.fromkeys(RIGHTS, Viewer(frozenset(entities))))


def without(*rights):
    return Principal("ann", {right: EVERYONE for right in RIGHTS if right not in rights})


@pytest.fixture
def ledger(ledger):
    ledger.apply_policy(POLICY, "policy", "test")
    ledger.home.keys("pseudonym")
    return ledger


def two_party_case(ledger):
    send(ledger, [start(), store(), hit("r1"), exposure(consumer="beta"), hit("r2", "beta", cached=64)])
    with LedgerReader(ledger, EVERYONE) as reader:
        return next(each for each in group_findings(reader).cases if len(each.key.parties) > 1)


def test_each_service_needs_its_rights_and_for_every_entity_that_it_affects(ledger):
    case = two_party_case(ledger)
    erasure = erase(ledger, ADMIN, "beta", "why", person="p0", wait_s=0).erasure
    switch, purge = (
        pause_reuse(ledger, ADMIN, BETA, "why").entry,
        purge_cache(ledger, ADMIN, BETA, "why").entry,
    )
    hold, before = place_hold(ledger, ADMIN, "beta", "why").hold, ledger.sizes()
    operating = [
        lambda who: pause_reuse(ledger, who, BETA, "why"),
        lambda who: pause_reuse(ledger, who, TargetSelection(), "why", everything=True),
        lambda who: resume_reuse(ledger, who, switch, "why"),
        lambda who: purge_cache(ledger, who, BETA, "why"),
        lambda who: abandon_purge(ledger, who, purge, "why"),
        lambda who: flush_cache(ledger, who, None, "why", everything=True),
        lambda who: revalidate(ledger, who, "beta", "why", person="p1"),
    ]
    erasing = [
        lambda who: place_hold(ledger, who, "beta", "why"),
        lambda who: lift_hold(ledger, who, hold, "why"),
        lambda who: erase(ledger, who, "beta", "why", person="p1", wait_s=0),
        lambda who: finish_erasure(ledger, who, erasure, wait_s=0),
    ]
    investigating = [
        lambda who: look_up(ledger, who, "person", "beta", "p1", purpose="extract").handles,
        lambda who: acknowledge_case(ledger, who, case),
        lambda who: assign_case(ledger, who, case, "bo"),
        lambda who: accept_case(ledger, who, case, date.max, "why"),
        lambda who: resolve_case(ledger, who, case, "why"),
        lambda who: apply_policy(ledger, who, "effective = 2027-01-01", "policy"),
        lambda who: read_policy(ledger, who),
    ]
    for right, services in (("operate", operating + erasing), ("compliance", erasing + investigating)):
        for service in services:
            with pytest.raises(Forbidden, match=right):
                service(without(right))
            with pytest.raises(Forbidden, match=r"you may|more than your entities"):
                service(limited_to("alpha"))
    with pytest.raises(Forbidden):
        check_policy(without("compliance"), POLICY, "policy")
    with pytest.raises(Forbidden):
        wait_for_engines(ledger, without("engineering", "operate"), switch, 0)
    with pytest.raises(NotFound):
        wait_for_engines(ledger, limited_to("alpha"), switch, 0)
    assert ledger.sizes() == before


def test_an_operator_of_one_entity_can_act_on_it(ledger):
    send(ledger, [start(), hit("r1", "beta")])
    ann, theirs = limited_to("alpha"), pause_reuse(ledger, ADMIN, BETA, "why").entry
    own = pause_reuse(ledger, ann, ALPHA, "why").entry
    assert (resumable_switches(ledger, ann), resumable_switches(ledger, ADMIN)) == ({own}, {own, theirs})
    resume_reuse(ledger, ann, own, "why")
    lift_hold(ledger, ann, place_hold(ledger, ann, "alpha", "why").hold, "why")
    replicas = run_report(ledger, ann, "control", entry=own).table("replicas")
    assert [row["engine"] for row in replicas.rows] == ["another engine"]
    with pytest.raises(NotFound):
        run_report(ledger, ann, "control", entry=theirs)


def test_a_case_is_acted_on_only_by_someone_who_holds_all_its_parties(ledger):
    case = two_party_case(ledger)
    with pytest.raises(Forbidden, match="more than your entities"):
        acknowledge_case(ledger, limited_to(min(case.key.parties)), case)
    both = limited_to(*case.key.parties)
    acknowledge_case(ledger, both, case)
    assert [
        row["author"] for row in run_report(ledger, both, "case", case=case.key.id).table("acts").rows
    ] == ["ann"]


def test_an_action_needs_an_author(ledger):
    before = ledger.sizes()
    with pytest.raises(BadInput, match="name the author"):
        pause_reuse(ledger, administrator(" "), ALPHA, "why")
    assert ledger.sizes() == before
