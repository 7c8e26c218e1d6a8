"""A viewer of one entity gets nothing of another's from any report, and cannot act beyond it."""

import importlib
import inspect
import io
import json
import pkgutil
import shutil
from functools import partial

import pytest
from msgspec.structs import asdict

import ledger.reports
from cacheledger.core.errors import BadInput
from cacheledger.core.events import Reuse
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.times import Period
from cacheledger.home import Home
from ledger.access import EVERYONE, Principal, Viewer, administrator
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters, LedgerReader
from ledger.ledger import Ledger
from ledger.reports.compliance.audit import verify_entry
from ledger.reports.compliance.cases import case_detail
from ledger.reports.compliance.dry_run import dry_run
from ledger.reports.compliance.exposures import exposures
from ledger.reports.compliance.extract import extract
from ledger.reports.compliance.incident import find_subject
from ledger.reports.engineering.lineage import lineage
from ledger.reports.export import to_json
from ledger.reports.finance.statements import find_statement, statement_report
from ledger.reports.menus import known_engines, known_entities, known_models
from ledger.reports.model import Page, Report
from ledger.services.cases.grouping import group_findings
from ledger.services.closing.close import close_month
from ledger.services.closing.options import CloseOptions
from ledger.services.evidence.packs import write_pack
from tests.support.events import POLICY, exposure, hit, labels, send, start, store
from tests.support.others import Others

OWN = "falkenried"
LIMITED = Viewer(frozenset({OWN}))


def reports():
    """Every function that makes a report from a reader alone, so that a new one is checked unasked."""
    found = {}
    for each in pkgutil.walk_packages(ledger.reports.__path__, "ledger.reports."):
        for name, function in inspect.getmembers(importlib.import_module(each.name), inspect.isfunction):
            signature = inspect.signature(function)
            needs = [key for key, it in signature.parameters.items() if it.default is it.empty]
            if signature.return_annotation is Report and needs == ["reader"] and name[0] != "_":
                more = {"page": Page(1, 5000)} if "page" in signature.parameters else {}
                found[name] = partial(function, **more)
    return found


def text_of(report):
    return json.dumps(to_json(report), ensure_ascii=False)


@pytest.fixture(scope="module")
def others(demo_ledger):
    return Others(demo_ledger, OWN)


@pytest.fixture(scope="module")
def limited(demo_ledger):
    with LedgerReader(demo_ledger, LIMITED) as reader:
        yield reader


@pytest.fixture(scope="module")
def whole(demo_ledger):
    with LedgerReader(demo_ledger, EVERYONE) as reader:
        yield reader


@pytest.mark.parametrize("name", sorted(reports()))
def test_no_report_shows_a_limited_viewer_anything_of_another_entity(name, limited, others):
    assert others.found_in(text_of(reports()[name](limited))) == {}


def test_the_same_search_finds_every_kind_for_a_viewer_of_all(whole, others):
    every = reports()
    assert len(every) > 25
    text = "".join(text_of(every[name](whole)) for name in ("requests", "exposures", "findings", "engines"))
    theirs = whole.row("SELECT min(person) AS person FROM hits WHERE entity = 'qanat'")["person"]
    text += text_of(lineage(whole, "guessing-1")) + text_of(extract(whole, [theirs]))
    assert others.found_in(text).keys() == others.hidden.keys()


def test_asking_for_another_entity_by_filter_gives_no_row_of_it(limited, others):
    every = reports()
    for name in ("requests", "findings", "spending", "retention", "cases", "budgets", "audit", "transfers"):
        report = every[name](limited, Filters(entities=("qanat",)))
        assert others.found_in(json.dumps([table.rows for table in report.tables], default=str)) == {}, name


def test_another_entitys_request_entry_case_or_person_cannot_be_opened_by_its_id(limited, whole, others):
    theirs = whole.row("SELECT * FROM hits WHERE entity = 'qanat' AND person IS NOT NULL LIMIT 1")
    case = next(each.key.id for each in group_findings(whole).cases if each.key.parties == {"qanat"})
    for ask in (
        lambda reader: lineage(reader, "guessing-1"),
        lambda reader: lineage(reader, theirs["request"]),
        lambda reader: verify_entry(reader, theirs["log"], theirs["entry"]),
        lambda reader: case_detail(reader, case),
        lambda reader: find_subject(
            reader, Principal("test", {"compliance": reader.viewer}), "document", "deal-memo-88", "qanat"
        ),
    ):
        assert ask(whole)
        with pytest.raises(BadInput):
            ask(limited)
    assert extract(whole, [theirs["person"]]).table("requests").rows
    assert not extract(limited, [theirs["person"]]).table("requests").rows


def test_the_other_side_of_an_exposure_shows_its_entity_and_no_person_or_document(limited, whole, others):
    def shown(reader):
        [case] = [each for each in group_findings(reader).cases if each.key.parties == {OWN, "brevanne"}]
        views = exposures(reader, Filters(entities=("brevanne",))), lineage(reader, "lost-salt-2")
        return "".join(map(text_of, (*views, case_detail(reader, case))))

    assert "person or document" in others.found_in(shown(whole))
    assert "brevanne" in shown(limited)
    assert others.found_in(shown(limited)) == {}


def test_a_dry_run_of_the_whole_policy_shows_only_the_viewers_side(limited, others):
    assert others.found_in(text_of(dry_run(limited, limited.policies.versions[0].policy))) == {}


def test_who_else_reused_a_public_template_is_hidden_from_its_owner_and_writer(ledger):
    public = labels(owner="alpha", scope="public", sensitivity="public")
    fields = asdict(exposure(of=public, consumer="beta"))
    reused = Reuse(**{name: fields[name] for name in Reuse.__struct_fields__})
    send(ledger, [start(), store(of=public), hit("r1", "alpha"), reused, hit("r2", "beta", cached=64)])
    for entity, seen in (("alpha", 0), ("beta", 1)):
        with LedgerReader(ledger, Viewer(frozenset({entity}))) as reader:
            assert len(reader.rows("FROM reuses")) == seen


def test_a_hole_on_another_entitys_engine_is_not_named_and_still_makes_coverage_incomplete(ledger):
    send(ledger, [start(), hit("r1", "alpha")])
    send(ledger, [hit("r2", "alpha")], first=5)
    with LedgerReader(ledger, Viewer(frozenset({"alpha"}))) as reader:
        [gap] = [hole for hole in coverage(reader).holes if hole.kind == "gap"]
    with LedgerReader(ledger, Viewer(frozenset({"beta"}))) as reader:
        covered = coverage(reader)
    assert gap.engine and not covered.complete
    assert (covered.replicas, [hole.engine for hole in covered.holes]) == ([], [None])
    assert gap.boot not in covered.holes[0].explanation


def test_a_statement_a_dry_run_and_a_menu_name_no_engine_but_the_viewers(ledger):
    ledger.apply_policy(POLICY, "policy", "test")
    send(ledger, [start(), hit("r1", "alpha"), store(), exposure(consumer="beta"), hit("r2", "beta")])
    theirs = {"boot": "00000000000000bb", "engine": "faraway"}
    send(ledger, [start(model="secret", route="chat"), hit("r3", "gamma", model="secret")], **theirs)
    send(ledger, [hit("r4", "gamma", model="secret")], first=5, **theirs)
    draft, _ = parse_policy(POLICY + '[contracts.chat]\nmode = "enforce"\n')
    for viewer, whole in ((EVERYONE, True), (Viewer(frozenset({"alpha"})), False)):
        with LedgerReader(ledger, viewer) as reader:
            drafted = statement_report(find_statement(reader, "2026-03"))
            assert not drafted.coverage.complete
            assert ("faraway" in text_of(drafted)) == whole
            assert ("faraway" in str(dry_run(reader, draft).table("changes").rows)) == whole
            assert known_models(reader) == ["m", *["secret"] * whole]
            engines, entities = (
                {key: key for key in keys} for keys in (["dubai", "faraway"], draft.entities)
            )
            assert [*known_engines(reader, engines)] == ["dubai", *["faraway"] * whole]
            assert [*known_entities(reader, entities)] == ["alpha", "beta", *["gamma"] * whole]


def test_a_closed_statement_holds_nothing_of_another_entity(demo_ledger, whole, others, tmp_path):
    with Ledger(Home(shutil.copytree(demo_ledger.home.folder, tmp_path / "home"))) as copy:
        close_month(copy, administrator("ann"), find_statement(whole).record.month, CloseOptions(zone="UTC"))
        with LedgerReader(copy, EVERYONE) as everyone, LedgerReader(copy, LIMITED) as limited:
            assert "entity" in others.found_in(text_of(statement_report(find_statement(everyone))))
            own = find_statement(limited, entities=[OWN, "qanat"])
            assert own.closed and others.found_in(text_of(statement_report(own))) == {}


def test_a_pack_of_another_entity_is_refused(limited):
    with pytest.raises(BadInput, match="may not see or act on the entity"):
        write_pack(
            limited.ledger, Principal("ana", {"compliance": limited.viewer}), "qanat", Period(), io.BytesIO()
        )
