"""Reports and actions through their routes, from an empty ledger to a verified pack."""

import io
import json
import zipfile
from pathlib import Path

from cacheledger.core.events import PrivateFields
from cacheledger.core.keys import pseudonym
from cacheledger_app.api.report_bodies import body_type
from ledger.reports.catalogue import all_reports
from ledger.reports.catalogue.definition import ReportDefinition, ReportParameter
from tests.support.api import FILE, answer_of, api_client, bearer, new_token, operations, problem_of
from tests.support.command import answer
from tests.support.controls import active_controls
from tests.support.events import POLICY, exposure, hit, send, start, store
from tests.support.usage import anthropic_body

WHY = {"reason": "why"}


class Calls:
    def __init__(self, ledger):
        self.client = api_client(ledger)

    def post(self, path, **body):
        return answer_of(self.client.post(f"/v1/{path}", json=body))

    def upload(self, path, text):
        return answer_of(self.client.post(f"/v1/{path}", content=text, headers=FILE))


def begin(ledger):
    api = Calls(ledger)
    assert api.post("policy/check", text=POLICY) == {"effective": "2026-01-01T00:00:00Z"}
    assert api.post("policy/versions", text=POLICY)["version"] == 1
    noor = pseudonym(ledger.home.key("pseudonym"), "person", "alpha", "noor")
    first = hit("r1", "alpha", 1_000_000, person=noor, private=PrivateFields("first"))
    send(ledger, [start(), first, store(), exposure(consumer="beta"), hit("r2", "beta", cached=64)])
    return api


def test_every_report_has_a_route_that_takes_all_it_requires_and_never_a_path():
    for definition in all_reports().values():
        required = {each.name for each in definition.parameters if each.required}
        assert required <= body_type(definition).model_fields.keys(), definition.name
    reads_a_file = ReportDefinition("x", "", "x:x", ("finance",), (ReportParameter("file", "", Path),))
    assert "file" not in body_type(reads_a_file).model_fields
    assert not any("found" in body_type(each).model_fields for each in all_reports().values())


def test_no_url_has_a_place_for_a_persons_id(ledger):
    found = operations(api_client(ledger).app.openapi())
    assert {f"POST /v1/reports/{name}" for name in all_reports()} <= found.keys()
    names = {each["name"] for operation in found.values() for each in operation.get("parameters", ())}
    assert "format" in names and not names & {"person", "document", "conversation", "text", "key", "request"}


def test_a_report_is_the_commands_in_pages_and_whole_as_a_file(ledger):
    api = begin(ledger)
    ours, commands = (
        api.post("reports/exposures", month="2026-03"),
        answer(ledger.home, "report", "exposures"),
    )
    assert ours.keys() == commands.keys() and ours["exposures"] == commands["exposures"] != []
    holds = {api.post("holds", entity="alpha", **WHY)["entry"] for _ in range(3)}
    pages = [api.post("reports/holds", page=number, page_size=2) for number in (1, 2)]
    assert {row["hold"] for page in pages for row in page["holds"]} == holds and len(pages[1]["holds"]) == 1
    assert pages[1]["pages"]["holds"] == {"page": 2, "page_size": 2, "total_rows": 3}
    for report, rows in (("holds", 3), ("requests", 2)):
        file = api.client.post(f"/v1/reports/{report}?format=csv", json={"page_size": 1})
        assert len(file.text.splitlines()) == 1 + rows and ".csv" in file.headers["Content-Disposition"]
    assert api.post("reports/policy-dry-run", draft=POLICY)["coverage"]
    assert api.post("reports/pause-cost", target={"entity": "beta"})["coverage"]


def test_nobody_is_their_own_second_person_by_way_of_a_token(ledger):
    guarded = "require_approval = true\n" + POLICY
    Calls(ledger).post("policy/versions", text=guarded)
    anns, anns_other, bos = (bearer(new_token(ledger, issuer=each)) for each in ("ann", "Ann", "bo"))
    client, change = api_client(ledger), {"text": guarded.replace("Alpha", "Alef"), "at_once": True}
    assert answer_of(client.post("/v1/policy/preview", json=change, headers=anns))["needs_approval"]
    direct = client.post("/v1/policy/versions", json=change, headers=anns)
    assert problem_of(direct, 403)["code"] == "approval-required"
    problem_of(client.post("/v1/policy/proposals", json=change | WHY | {"based_on": 0}, headers=anns), 409)
    proposal = answer_of(client.post("/v1/policy/proposals", json=change | WHY, headers=anns))["entry"]
    path = f"/v1/policy/proposals/{proposal}"
    for same_person in (anns, anns_other, {"Cacheledger-Author": "ann"}):
        problem_of(client.post(f"{path}/approve", headers=same_person), 403)
    assert "Alef" in answer_of(client.get(path, headers=bos))["text"] and len(ledger.policies().versions) == 1
    assert answer_of(client.post(f"{path}/approve", headers=bos))["version"] == 2
    for action, by in (("reject", bos), ("withdraw", anns)):
        another = answer_of(client.post("/v1/policy/proposals", json={"text": guarded} | WHY, headers=anns))
        path = f"/v1/policy/proposals/{another['entry']}"
        answer_of(client.post(f"{path}/{action}", json=WHY, headers=by))
        assert answer_of(client.get(path))["status"].startswith(action)


def test_controls_reach_the_engines_state(ledger):
    api = begin(ledger)
    assert api.post("switches/preview", entity="alpha")["requests"] >= 1
    near_miss = api.client.post("/v1/switches", json={"entity": "alpah", **WHY})
    assert problem_of(near_miss, 404)["code"] == "near-miss"
    switch = api.post("switches", entity="alpha", **WHY)["entry"]
    purge = api.post("purges", entity="beta", type="document", **WHY)["entry"]
    controls = active_controls(ledger)
    assert [each.target.entity for each in (*controls.switches, *controls.purges)] == ["alpha", "beta"]
    api.post(f"switches/{switch}/end", **WHY)
    api.post(f"purges/{purge}/abandon", **WHY)
    key = api.post("api-keys", entity="alpha")["secret"]
    api.post("public-prompts", name="help", content="You help our customers with their claims.")
    assert not active_controls(ledger).switches
    assert api.post("reports/api-keys")["active"] == 1
    api.post("api-keys/revoke", key=key, **WHY)
    api.post("public-prompts/remove", prompt="help")
    assert api.post("reports/api-keys")["active"] == 0
    assert api.post("retirements", engine="dubai", **WHY) == {"replicas": [0]}


def test_a_hold_forbids_an_erasure_until_it_is_lifted(ledger):
    api, noor = begin(ledger), {"entity": "alpha", "person": "noor"}
    assert api.post("revalidations", **noor, **WHY)["ended_switches"] == []
    assert len(api.post("reports/extract", **noor)["requests"]) == 1
    hold = api.post("holds", **noor, **WHY)
    assert hold["matched"] and api.post("erasures/preview", **noor)["holds"] == [hold["entry"]]
    problem_of(api.client.post("/v1/erasures", json=noor | WHY | {"wait_s": 0}), 409)
    api.post(f"holds/{hold['entry']}/lift", **WHY)
    erasure = api.post("erasures", **noor, **WHY, wait_s=0)
    assert erasure["matched"] and api.post("reports/receipt", erasure=erasure["entry"])
    assert api.post("reports/extract", **noor)["requests"] == []


def test_a_case_is_worked_through(ledger):
    api = begin(ledger)
    case = api.post("reports/cases")["cases"][0]["case"]
    for action, body, status in (
        ("acknowledge", {}, "acknowledged"),
        ("assign", {"assignee": "bo"}, "acknowledged"),
        ("comment", {"note": "seen"}, "acknowledged"),
        ("accept", {"note": "known", "until": "2999-01-01"}, "accepted"),
        ("resolve", {"note": "mended"}, "resolved"),
        ("reopen", {"note": "again"}, "reopened"),
    ):
        api.post(f"cases/{case}/{action}", **body)
        assert api.post("reports/case", case=case)["status"] == status


def test_a_month_is_priced_and_closed(ledger):
    api = begin(ledger)
    assert api.upload("rates?name=rates.csv", "model,currency,input,cache_read\nm,USD,2,0\n")["changed"] == 1
    assert api.upload("owners", "entity,cost centre\nalpha,CC-1\n")["changed"] == 1
    assert api.upload("budgets", "entity,amount,currency\nalpha,10,USD\n")["changed"] == 1
    assert api.upload("accounts", "account,entity\nkey_1,alpha\n")["changed"] == 1
    refused = api.client.post(
        "/v1/rates?name=bad.csv", content="model,currency,input\nm,USD,x\n", headers=FILE
    )
    assert problem_of(refused, 422)["detail"].startswith("bad.csv: row 2")
    assert api.post("reports/spend", within={"entity": "alpha"})["cost"] == "2.00"
    assert api.post("closes", month="2026-03", zone="UTC", trust_clock=True)["month"] == "2026-03"
    files = zipfile.ZipFile(io.BytesIO(api.client.post("/v1/statements", json={"month": "2026-03"}).content))
    assert any("cc-1" in name.lower() for name in files.namelist())
    api.upload("imports?format=anthropic&date=2026-03-10", json.dumps(anthropic_body(id="msg_1")))
    bill = "date,model,amount,currency\n2026-03-10,claude,5.25,USD\n"
    assert "5.25" in str(api.upload("reconciliations?provider=anthropic", bill))
    assert api.upload("reconciliations?provider=anthropic&total=7.00 USD", bill)["billed"] == "7.00"


def test_a_sheet_is_tried_and_can_remove_the_rows_that_it_lacks(ledger):
    api, header = begin(ledger), "model,currency,input\n"
    api.upload("rates", header + "m,USD,2\nold,USD,1\n")
    for query, models in (("&dry_run=true", ["m", "old"]), ("", ["m"])):
        assert api.upload(f"rates?whole=true{query}", header + "m,USD,3\n")["changed"] == 2
        assert [row["model"] for row in api.post("reports/rate-list")["rates"]] == models


def test_narrowed_spend_adds_its_columns_after_the_others(ledger):
    client = begin(ledger).client
    whole, narrowed = (
        client.post("/v1/reports/spend?format=csv", json={"by": ["model"]} | more).text.splitlines()[0]
        for more in ({}, {"within": {"entity": "alpha"}})
    )
    assert narrowed == f"{whole},entity"


def test_a_dry_runs_file_names_the_caller_and_nobody_else(ledger):
    client, path = begin(ledger).client, "/v1/reports/policy-dry-run?format=json"
    assert answer_of(client.post(path, json={"draft": POLICY}))["about"]["Drafted by"] == "ana"
    problem_of(client.post(path, json={"draft": POLICY, "drafted_by": "bo"}), 400)


def test_a_refusal_names_no_flag_and_no_folder_of_the_server(ledger, home):
    for path, body in (
        ("reports/spend", {"month": "2026-03", "start": "2026-03-01"}),
        ("reports/spend", {"start": "2026-03-09", "end": "2026-03-01"}),
        ("alerts/ping", {"destination": "team"}),
    ):
        detail = api_client(ledger).post(f"/v1/{path}", json=body).json()["detail"]
        assert "--" not in detail and str(home.folder) not in detail


def test_the_ledger_and_a_pack_verify(ledger, tmp_path):
    api = begin(ledger)
    key = answer_of(api.client.get("/v1/verifier-keys"))["key"]
    note = answer_of(api.client.get("/v1/logs/local/checkpoint"))["note"]
    assert api.post("verifications", keys=[key], checkpoints=[note])["verified"]
    (key_file := tmp_path / "key").write_text(key)
    problem_of(api.client.post("/v1/verifications", json={"keys": [str(key_file)]}), 422)
    assert answer_of(api.client.get("/v1/logs/local/entries/1"))["note"] == note
    (pack := tmp_path / "pack").write_bytes(api.client.post("/v1/packs", json={"entity": "alpha"}).content)
    assert answer(ledger.home, "verify", pack, "--key", key)["entity"] == "alpha"
    assert answer_of(api.client.get("/v1/policy"))["text"] == POLICY
