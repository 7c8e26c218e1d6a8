import inspect
from pkgutil import resolve_name

import pytest

from cacheledger.core.errors import BadInput, Forbidden, NotFound
from cacheledger.core.times import Period
from ledger.access import EVERYONE, Principal, Viewer, administrator
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.catalogue import all_reports
from ledger.reports.catalogue.runner import run_report
from ledger.reports.model import Page
from tests.support.events import POLICY, T0, exposure, hit, send, start

ADMIN = administrator("ann")
ALPHA = Viewer(frozenset({"alpha"}))


@pytest.fixture
def ledger(ledger):
    ledger.apply_policy(POLICY, "policy.toml", "test")
    send(ledger, [start(), hit("r1"), hit("r2", "beta"), exposure(consumer="beta"), hit("r3", "gamma")])
    return ledger


@pytest.mark.parametrize("definition", all_reports().values(), ids=all_reports())
def test_each_function_takes_the_arguments_that_its_definition_declares(definition):
    keywords = {"only" if each.row_filter else each.name for each in definition.parameters}
    optional = {
        "filters": definition.period or definition.entity_filter,
        "page": definition.paged,
        "principal": definition.takes_principal or definition.limited_by_rights,
    }
    keywords |= {name for name, is_passed in optional.items() if is_passed}
    bound = inspect.signature(resolve_name(definition.function)).bind(None, **dict.fromkeys(keywords))
    assert next(iter(bound.arguments)) == "reader"


def test_every_report_refuses_a_principal_with_none_of_its_rights(ledger):
    for name, definition in all_reports().items():
        rights = {right: EVERYONE for right in ADMIN.rights if right not in definition.rights}
        with pytest.raises(Forbidden):
            run_report(ledger, Principal("ann", rights), name)


def test_a_report_covers_only_the_entities_of_the_right_that_opens_it(ledger):
    principal = Principal("ann", {"compliance": ALPHA, "finance": EVERYONE})
    assert run_report(ledger, principal, "summary").value("requests") == 3
    assert [row["request"] for row in run_report(ledger, principal, "requests").tables[0].rows] == ["r1"]
    with LedgerReader(ledger, EVERYONE) as reader:
        assert run_report(reader, principal, "summary").value("requests") == 3
        with pytest.raises(Forbidden):
            run_report(reader, principal, "requests")


def test_a_limited_viewer_cannot_tell_an_unrelated_entity_from_one_that_does_not_exist(ledger):
    principal = Principal("ann", {"compliance": ALPHA})
    assert run_report(ledger, principal, "exposures", consumer="beta").value("tokens") == 64
    for name in ("gamma", "Gamma", "nobody"):
        with pytest.raises(NotFound, match=r"it knows: alpha, beta$"):
            run_report(ledger, principal, "exposures", entities=[name])


def test_ready_filters_and_a_page_mean_the_same_as_their_parameters(ledger):
    filters = Filters(Period.month("2026-03"), ("alpha", "beta"))
    ready = run_report(ledger, ADMIN, "requests", filters=filters, page=Page(2, 1))
    typed = run_report(
        ledger, ADMIN, "requests", month="2026-03", entities=["alpha", "beta"], page=2, page_size=1
    )
    assert ready.tables == typed.tables
    assert [row["request"] for row in ready.tables[0].rows] == ["r1"]
    assert run_report(ledger, ADMIN, "summary", filters=Filters(Period(0, T0))).value("requests") == 0


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("sumary", {}, "there is no report 'sumary'"),
        ("summary", {"page": 2}, "has no parameter 'page'"),
        ("summary", {"entities": "alpha"}, "entities must be a list"),
        ("summary", {"month": "March"}, "is not a month"),
        ("findings", {"page": "2"}, "page must be of type int"),
        ("exposures", {"owner": "alhpa"}, "knows no entity 'alhpa'"),
        ("lineage", {}, "request_id is required"),
    ],
)
def test_bad_arguments_are_refused(ledger, name, arguments, message):
    with pytest.raises(BadInput, match=message):
        run_report(ledger, ADMIN, name, **arguments)


def test_the_summary_shows_cost_and_exposure_only_with_their_rights(ledger):
    def shown(rights, **arguments):
        report = run_report(ledger, Principal("ann", rights), "summary", **arguments)
        return {each.key for each in report.figures} & {"requests", "cost", "out_of_scope_tokens"}

    assert shown({"engineering": EVERYONE}) == {"requests"}
    assert shown({"finance": EVERYONE}) == {"requests", "cost"}
    assert shown({"compliance": EVERYONE}) == {"requests", "out_of_scope_tokens"}
    mixed = {"engineering": EVERYONE, "finance": Viewer(frozenset({"alpha"}))}
    assert (shown(mixed), shown(mixed, entities=["alpha"])) == ({"requests"}, {"requests", "cost"})
