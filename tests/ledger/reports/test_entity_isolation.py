"""A viewer of one entity gets nothing of another's from a report, route or file, and cannot act beyond it."""

import gzip
import importlib
import inspect
import io
import json
import re
import shutil
from collections import defaultdict
from pkgutil import resolve_name, walk_packages
from unittest import mock

import pytest
from msgspec.structs import asdict

import ledger.reports
from cacheledger.core.controls import ControlTarget
from cacheledger.core.entries import PolicyApplied
from cacheledger.core.errors import BadInput, Forbidden, NotFound
from cacheledger.core.events import Reuse
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.probes import ProbeCheck
from cacheledger.core.times import Period
from cacheledger.home import Home
from ledger.access import EVERYONE, Principal, Viewer, administrator
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.ledger import Ledger
from ledger.reports.catalogue import all_reports
from ledger.reports.catalogue.runner import run_report
from ledger.reports.compliance.audit import verify_entry
from ledger.reports.compliance.cases import case_detail
from ledger.reports.compliance.dry_run import dry_run
from ledger.reports.compliance.exposures import exposures
from ledger.reports.compliance.extract import extract
from ledger.reports.compliance.incident import find_subject
from ledger.reports.contracts.boot_contracts import boot_contracts
from ledger.reports.contracts.comparison import releases
from ledger.reports.engineering.lineage import lineage
from ledger.reports.export import to_json
from ledger.reports.files import FILE_FORMATS
from ledger.reports.finance.statements import find_statement, statement_report
from ledger.reports.menus import known_engines, known_entities, known_models
from ledger.reports.model import Report
from ledger.services.api_keys import create_api_key
from ledger.services.api_tokens import TokenRequest, issue_token
from ledger.services.cases.grouping import group_findings
from ledger.services.closing.close import close_month
from ledger.services.closing.options import CloseOptions
from ledger.services.controls.purges import purge_cache
from ledger.services.controls.switches import pause_reuse
from ledger.services.controls.targets import TargetSelection
from ledger.services.evidence.packs import write_pack
from ledger.services.privacy.erasure import erase
from ledger.services.privacy.holds import place_hold
from ledger.services.probes import ProbeObservations, record_probe
from tests.support.api import FILE, api_client, new_token, operations
from tests.support.demo import copy_of_demo
from tests.support.events import POLICY, exposure, hit, labels, send, start, store
from tests.support.files import searchable_text
from tests.support.others import Others
from tests.support.usage import anthropic_body, trace_export

OWN = "falkenried"
OTHER = "qanat"
LIMITED = Viewer(frozenset({OWN}))
ADMIN = administrator("ann")
REVIEWER = Principal("ann", dict.fromkeys(ADMIN.rights, LIMITED))
PAGE_SIZE = 5000
WHOLE_LEDGER_REPORTS = ("bridge", "reconcile", "verification")
LIMITED_REPORTS = [name for name in all_reports() if name not in WHOLE_LEDGER_REPORTS]


def text_of(report):
    return json.dumps(to_json(report), ensure_ascii=False)


@pytest.fixture(scope="module")
def demo_ledger(tmp_path_factory):
    """A copy of the demo, which this module adds admin actions to."""
    with Ledger(copy_of_demo(tmp_path_factory)) as opened:
        yield opened


@pytest.fixture(scope="module")
def actions(demo_ledger):
    """Each entity has one of each kind of admin action, so that the reports on those have rows."""
    with LedgerReader(demo_ledger, EVERYONE) as reader:
        routes = {each.engine: each.route for each in boot_contracts(reader, NO_FILTERS)}
        engines = {
            entity: reader.row("SELECT mode(engine) AS engine FROM hits WHERE entity = $id", id=entity)[
                "engine"
            ]
            for entity in (OWN, OTHER)
        }
    observed = ProbeObservations(
        "http://127.0.0.1", "m", (ProbeCheck("check", "passed", "a miss"),), (), 1, 1, None
    )
    entries = {}
    for entity, engine in engines.items():
        reason = f"asked for by {entity}"
        selection = TargetSelection(entity=entity, document="unused")
        entries[entity] = {
            "control": purge_cache(demo_ledger, ADMIN, selection, reason).entry,
            "erasure": erase(demo_ledger, ADMIN, entity, reason, person="nobody", wait_s=0).erasure,
            "probe": record_probe(demo_ledger, ADMIN, "isolation", routes[engine], [], lambda: observed),
        }
        entries[entity]["hold"] = place_hold(demo_ledger, ADMIN, entity, reason, document="kept").hold
        entries[entity]["key"] = create_api_key(demo_ledger, ADMIN, entity=entity, name=reason).entry
        token = TokenRequest(reason, ("finance",), (entity,))
        entries[entity]["token"] = issue_token(demo_ledger, ADMIN, token).entry
        entries[entity]["switch"] = pause_reuse(demo_ledger, ADMIN, selection, reason).entry
    return entries


@pytest.fixture(scope="module")
def others(demo_ledger, actions):
    return Others(demo_ledger, OWN)


@pytest.fixture(scope="module")
def limited(demo_ledger, actions):
    with LedgerReader(demo_ledger, LIMITED) as reader:
        yield reader


@pytest.fixture(scope="module")
def whole(demo_ledger, actions):
    with LedgerReader(demo_ledger, EVERYONE) as reader:
        yield reader


@pytest.fixture(scope="module")
def samples(limited, actions):
    """Arguments, about the viewer's own entity, for each report that cannot run without some."""
    own = actions[OWN]
    case = next(each for each in group_findings(limited).cases if each.key.parties == {OWN, "brevanne"})
    return {
        "case": {"case": case.key.id},
        "control": {"entry": own["control"]},
        "extract": {"entity": OWN, "person": "nobody"},
        "incident": {"request": "lost-salt-2"},
        "lineage": {"request_id": "lost-salt-2"},
        "missed-requests": {"cause": "first_seen"},
        "pack-summary": {"entity": OWN},
        "pause-cost": {"target": ControlTarget(entity=OWN)},
        "person-search": {"text": "nobody"},
        "policy-dry-run": {"draft": limited.policies.versions[0].policy},
        "probe-result": {"entry": own["probe"]},
        "receipt": {"erasure": own["erasure"]},
        "release-comparison": {"before": "r1", "after": releases(limited)[-1]},
        "search": {"text": "lost-salt-2"},
        "statement": {"month": find_statement(limited).record.month},
    }


def run(reader, name, **arguments):
    """Runs a report from the catalogue with all of its rows, for a principal of the reader's entities."""
    if all_reports()[name].paged:
        arguments["page_size"] = PAGE_SIZE
    return run_report(reader, REVIEWER if reader.viewer == LIMITED else ADMIN, name, **arguments)


def test_an_engines_counters_and_a_providers_bill_are_refused_since_they_count_every_entity(limited):
    with pytest.raises(Forbidden):
        run(limited, "bridge", prompt_tokens=1000)
    with pytest.raises(Forbidden):
        run(limited, "reconcile", total="1.00 USD", month="2026-03")


def test_every_report_that_needs_only_a_reader_is_in_the_catalogue():
    catalogued = {resolve_name(definition.function) for definition in all_reports().values()}
    found = set()
    for module in walk_packages(ledger.reports.__path__, "ledger.reports."):
        for name, function in inspect.getmembers(importlib.import_module(module.name), inspect.isfunction):
            signature = inspect.signature(function)
            needs = [key for key, each in signature.parameters.items() if each.default is each.empty]
            if signature.return_annotation is Report and needs == ["reader"] and not name.startswith("_"):
                found.add(function)
    assert len(found) > 25
    assert found - catalogued == set()


def test_the_same_search_finds_every_kind_for_a_viewer_of_all(whole, others):
    text = "".join(text_of(run(whole, name)) for name in ("requests", "exposures", "findings", "engines"))
    theirs = whole.row("SELECT min(person) AS person FROM hits WHERE entity = 'qanat'")["person"]
    text += text_of(lineage(whole, "guessing-1")) + text_of(extract(whole, [theirs]))
    assert others.found_in(text).keys() == others.hidden.keys()
    for name in ("controls", "erasures", "holds"):
        assert "entity" in others.found_in(text_of(run(whole, name))), name


def test_every_report_refuses_a_filter_on_an_unrelated_entity(limited, samples):
    for name, definition in all_reports().items():
        if definition.entity_filter:
            with pytest.raises(NotFound, match="knows no entity"):
                run(limited, name, entities=[OTHER], **samples.get(name, {}))


def test_a_filter_that_bypasses_the_catalogue_gives_no_row_of_another_entity(limited, others):
    for name in (
        "requests",
        "findings",
        "spend",
        "retention",
        "cases",
        "budget-status",
        "audit",
        "transfers",
    ):
        report = resolve_name(all_reports()[name].function)(limited, filters=Filters(entities=(OTHER,)))
        assert others.found_in(json.dumps([table.rows for table in report.tables], default=str)) == {}, name


@pytest.mark.parametrize(
    ("name", "parameter", "action"),
    [("control", "entry", "control"), ("receipt", "erasure", "erasure"), ("probe-result", "entry", "probe")],
)
def test_another_entitys_admin_action_cannot_be_opened_by_its_id(
    name, parameter, action, limited, whole, actions
):
    arguments = {parameter: actions[OTHER][action]}
    assert run(whole, name, **arguments).figures
    with pytest.raises(NotFound):
        run(limited, name, **arguments)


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


def test_who_else_reused_a_public_template_is_hidden_from_its_owner_and_writer(ledger):
    public = labels(owner="alpha", scope="public", sensitivity="public")
    fields = asdict(exposure(of=public, consumer="beta"))
    reused = Reuse(**{name: fields[name] for name in Reuse.__struct_fields__})
    send(ledger, [start(), store(of=public), hit("r1", "alpha"), reused, hit("r2", "beta", cached=64)])
    for entity, seen in (("alpha", 0), ("beta", 1)):
        with LedgerReader(ledger, Viewer(frozenset({entity}))) as reader:
            assert len(reader.rows("FROM reuses")) == seen


def test_a_gap_on_another_entitys_engine_is_not_named_and_still_makes_coverage_incomplete(ledger):
    send(ledger, [start(), hit("r1", "alpha")])
    send(ledger, [hit("r2", "alpha")], first=5)
    with LedgerReader(ledger, Viewer(frozenset({"alpha"}))) as reader:
        [gap] = [each for each in coverage(reader).holes if each.kind == "gap"]
    with LedgerReader(ledger, Viewer(frozenset({"beta"}))) as reader:
        covered = coverage(reader)
    assert gap.engine and not covered.complete
    assert (covered.replicas, [each.engine for each in covered.holes]) == ([], [None])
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
            assert known_models(reader) == (["m", "secret"] if whole else ["m"])
            engines, entities = (
                {key: key for key in keys} for keys in (["dubai", "faraway"], draft.entities)
            )
            assert [*known_engines(reader, engines)] == (["dubai", "faraway"] if whole else ["dubai"])
            assert [*known_entities(reader, entities)] == (
                ["alpha", "beta", "gamma"] if whole else ["alpha", "beta"]
            )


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


@pytest.fixture(scope="module")
def limited_api(demo_ledger, actions):
    return api_client(demo_ledger, new_token(demo_ledger, entities=(OWN,)))


def ask_report(client, name, samples, query=""):
    sent_as_json = {"pause-cost": {"target": {"entity": OWN}}}
    if name == "policy-dry-run":
        sent_as_json[name] = {"draft": client.app.state.ledger.admin_actions(PolicyApplied)[0].act.text}
    body = (samples | sent_as_json).get(name, {}) | {"page_size": PAGE_SIZE}
    return client.post(f"/v1/reports/{name}{query}", json=body)


def everything_in(response):
    is_pack = response.content.startswith(b"\x1f\x8b")
    content = gzip.decompress(response.content) if is_pack else response.content
    return f"{dict(response.headers)} {searchable_text(content)}"


def report_answers(client, name, samples):
    """The text of the report's page of JSON, and of its file in each format. The report runs only once."""
    runs = []

    def run_once(*given, **arguments):
        if not runs:
            runs.append((given, arguments, run_report(*given, **arguments)))
        assert runs[0][:2] == (given, arguments)
        return runs[0][2]

    for query in ("", *(f"?format={each}" for each in FILE_FORMATS)):
        with mock.patch("cacheledger_app.api.routes.reports.run_report", run_once):
            response = ask_report(client, name, samples, query)
        if not query:
            tables = response.json()["pages"]
        assert response.status_code == 200 or (query == "?format=csv" and not tables), response.text
        yield query, everything_in(response)


@pytest.mark.parametrize("name", LIMITED_REPORTS)
def test_no_route_or_file_of_a_report_holds_anything_of_another_entity(name, limited_api, others, samples):
    """A new report is checked as soon as it is in the catalogue. If it needs arguments, add to `samples`."""
    for query, text in report_answers(limited_api, name, samples):
        assert others.found_in(text) == {}, query


@pytest.mark.parametrize("name", WHOLE_LEDGER_REPORTS)
def test_the_route_of_a_report_on_every_entity_is_refused(name, limited_api):
    sample = {"bridge": {"prompt_tokens": 1}, "reconcile": {"total": "1.00 USD", "month": "2026-03"}}
    assert ask_report(limited_api, name, sample).status_code == 403


def test_the_same_search_finds_another_entity_in_every_format_for_a_token_of_all(
    demo_ledger, others, samples
):
    client = api_client(demo_ledger, new_token(demo_ledger))
    answers = dict(report_answers(client, "holds", samples))
    assert len(answers) == 5 and all("entity" in others.found_in(text) for text in answers.values())
    month = samples["statement"]
    assert "entity" in others.found_in(everything_in(client.post("/v1/statements", json=month)))
    assert "entity" in others.found_in(everything_in(client.post("/v1/packs", json={"entity": OTHER})))


def other_routes(entity, ids):
    """A request about the entity for each route that is not a report's: its JSON, its file, or None."""
    why, note, subject = {"reason": "why"}, {"note": "why"}, {"entity": entity, "person": "nobody-else"}
    policy, record = {"text": POLICY}, {"id": "1", "timestamp": "2026-03-10T12:00:00Z", "entity": entity}
    record |= {"provider": "openai", "model": "gpt-4o", "input_tokens": 1, "output_tokens": 1}
    about_an_entity = {
        "POST /v1/switches/preview": {"entity": entity},
        "POST /v1/switches": {"entity": entity} | why,
        "POST /v1/switches/{switch}/end": why,
        "POST /v1/purges/preview": {"entity": entity},
        "POST /v1/purges": {"entity": entity} | why,
        "POST /v1/erasures/preview": subject,
        "POST /v1/erasures": subject | why | {"wait_s": 0},
        "POST /v1/erasures/{entry}/finish": {"wait_s": 0},
        "POST /v1/holds/preview": {"entity": entity},
        "POST /v1/holds": {"entity": entity} | why,
        "POST /v1/holds/{hold}/lift": why,
        "POST /v1/cases/{case}/comment": note,
        "POST /v1/cases/{case}/acknowledge": note,
        "POST /v1/cases/{case}/assign": {"assignee": "bo"},
        "POST /v1/cases/{case}/accept": note | {"until": "2999-01-01"},
        "POST /v1/cases/{case}/resolve": note,
        "POST /v1/cases/{case}/reopen": note,
        "POST /v1/api-keys": {"entity": entity},
        "POST /v1/api-keys/revoke": {"key": str(ids["key"])} | why,
        "POST /v1/api-tokens": {"name": "t", "rights": ["finance"], "entities": [entity]},
        "POST /v1/api-tokens/{token}/revoke": why,
        "POST /v1/packs": {"entity": entity},
    }
    about_the_whole_ledger = {
        "GET /v1/policy": None,
        "GET /v1/policy/versions/{version}": None,
        "POST /v1/policy/preview": policy,
        "POST /v1/policy/versions": policy,
        "POST /v1/policy/proposals": policy | why,
        "GET /v1/policy/proposals/{proposal}": None,
        "POST /v1/policy/proposals/{proposal}/approve": None,
        "POST /v1/policy/proposals/{proposal}/reject": why,
        "POST /v1/policy/proposals/{proposal}/withdraw": why,
        "POST /v1/public-prompts": {"name": "help", "content": "You help our customers with their claims."},
        "POST /v1/public-prompts/remove": {"prompt": "help"},
        "POST /v1/flushes": {"everything": True} | why,
        "POST /v1/retirements": {"engine": "any"} | why,
        "POST /v1/rates": "model,currency,input\nm,USD,1\n",
        "POST /v1/purges/{purge}/abandon": why,
        "POST /v1/owners": f"entity,cost centre\n{entity},CC-9\n",
        "POST /v1/budgets": f"entity,amount,currency\n{entity},9,USD\n",
        "POST /v1/accounts": f"account,entity\nkey_9,{entity}\n",
        "POST /v1/revalidations": subject | why,
        "POST /v1/reconciliations": "date,model,amount,currency\n2026-03-10,gpt-4o,5.25,USD\n",
        "POST /v1/closes": {"month": ids["month"]},
        "POST /v1/alerts/resend": None,
        "POST /v1/alerts/ping": {"destination": "any"},
        "POST /v1/imports": json.dumps(anthropic_body(entity=entity)),
        "POST /v1/imports/{import_id}/void": why,
        "POST /v1/imports/{import_id}/move": {"entity": entity} | why,
        "POST /v1/usage": {"records": [record]},
        "POST /v1/traces": trace_export(),
        "POST /v1/usage/import": None,
        "POST /v1/verifications": {},
        "GET /v1/verifier-keys": None,
        "GET /v1/logs/{log}/checkpoint": None,
        "GET /v1/logs/{log}/entries/{index}": None,
    }
    about_the_caller = {
        "GET /v1/caller": None,
        "POST /v1/policy/check": policy,
        "POST /v1/statements": {"month": ids["month"]},
    }
    return about_an_entity, about_the_whole_ledger, about_the_caller


def test_every_route_is_searched(limited_api):
    searched = {route for group in other_routes(OWN, defaultdict(str)) for route in group}
    searched |= {f"POST /v1/reports/{name}" for name in (*LIMITED_REPORTS, *WHOLE_LEDGER_REPORTS)}
    assert operations(limited_api.app.openapi()).keys() == searched


def check_pack_holds_only_what_its_summary_discloses(client, text, others):
    """Signed entries cannot be masked, so a pack has the other party's handles, and the policy's engines."""
    assert others.found_in(text).keys() <= {"engine", "person or document"}
    disclosed = client.post("/v1/reports/pack-summary", json={"entity": OWN}).json()["disclosures"]
    handles = others.hidden["person or document"] & set(re.findall(r"[\w-]+", text))
    assert len(handles) <= sum((row["people"] or 0) + (row["documents"] or 0) for row in disclosed)


def test_no_other_route_shows_or_changes_anything_of_another_entity(
    demo_ledger, whole, actions, others, samples, tmp_path
):
    def ids_of(entity):
        cases = sorted(group_findings(whole).cases, key=lambda each: len(each.key.parties))
        case = next(each.key.id for each in cases if entity in each.key.parties)
        own, month = actions[entity], samples["statement"]["month"]
        anything = {"version": 1, "proposal": 1, "import_id": "0" * 16, "log": "local", "index": 1}
        return (
            own | anything | {"purge": own["control"], "entry": own["erasure"], "case": case, "month": month}
        )

    def ask(route, ids, body):
        method, path = route.format_map(ids).split()
        query = "?format=anthropic" if path == "/v1/imports" else ""
        sent = {"content": body, "headers": FILE} if isinstance(body, str) else {"json": body}
        return client.request(method, path + query, **sent)

    ours, theirs = ids_of(OWN), ids_of(OTHER)
    with Ledger(Home(shutil.copytree(demo_ledger.home.folder, tmp_path / "home"))) as copy:
        client, sizes = api_client(copy, new_token(copy, entities=(OWN,))), copy.sizes()
        for group in other_routes(OTHER, theirs)[:2]:
            for route, body in group.items():
                response = ask(route, theirs, body)
                assert response.status_code in (403, 404, 422), (route, response.text)
                assert others.found_in(re.sub(rf"'{OTHER}'", "", everything_in(response))) == {}, route
        assert copy.sizes() == sizes
        about_an_entity, about_the_whole_ledger, about_the_caller = other_routes(OWN, ours)
        statuses = {}
        for route, body in (about_an_entity | about_the_whole_ledger | about_the_caller).items():
            response = ask(route, ours, body)
            statuses[route] = response.status_code
            if route == "POST /v1/packs":
                check_pack_holds_only_what_its_summary_discloses(client, everything_in(response), others)
            else:
                assert others.found_in(everything_in(response)) == {}, route
    # The case concerns more than this entity, and a token cannot issue a token.
    refused = {route for route in about_an_entity if "/cases/" in route} | {"POST /v1/api-tokens"}
    refused |= about_the_whole_ledger.keys()
    assert [
        (route, status) for route, status in statuses.items() if status != (403 if route in refused else 200)
    ] == []
