"""Writes one of each kind of stored file, as this version makes them: `python -m tests.release.freezing`.

The traffic is generated, from the demo's parts. The keys are thrown away with it, and protect nothing.
"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from cacheledger.clock import now_ms
from cacheledger.core.events import EventLoss, Heartbeat
from cacheledger.core.probes import ProbeArm, ProbeCheck, ProbeRecorded
from cacheledger.core.times import parse_instant
from cacheledger.home import Home
from cacheledger.transport.record import Record
from cacheledger_app.demo import group, incidents
from cacheledger_app.demo.engines import boot_of, run_engine
from cacheledger_app.demo.traffic import ordinary_traffic
from ingest.importers.traces.event_feed import EventFeed
from ledger.access import administrator
from ledger.ledger import Ledger
from ledger.services.policy_drafts import save_draft
from tests.release.names import PROJECT
from tests.support import events, usage
from tests.support.clock import clock_at
from tests.support.command import answer, run
from tests.support.controls import FakeReplica

FROZEN = Path(__file__).with_name("frozen")
START = parse_instant("2026-01-01T00:00:00Z")
WRITTEN = "2026-03-10T12:00:00Z"
ARCHIVED = "2026-03-13T12:00:00Z"
WHY = ("--reason", "generated", "--author", "generated")
BY = WHY[2:]
LIVE, SPOOLED = "00000000000000aa", "00000000000000bb"


def freeze(folder):
    with TemporaryDirectory() as name, clock_at(WRITTEN):
        scratch = Path(name)
        home = Home(scratch / "home")
        folder.mkdir(parents=True)
        with Ledger(home) as ledger:
            _traffic(ledger)
            _mishaps(ledger)
            run(home, "import", "usage", _usage(scratch), "--format", "anthropic", *BY)
            run(home, "close", "2026-01", "--zone", "UTC", "--gpu-bill", "100.00 USD", *BY)
            (folder / "verifier").write_text(run(home, "key").stdout)
            run(home, "keys", "rotate", "checkpoint", *BY)
            _controls(ledger)
            _cases_and_people(home)
            _keys_and_prompts(home, scratch)
            _corrections(home, scratch)
            _policy_changes(ledger, scratch)
        run(home, "consume", "--once")
        run(home, "deposit", _made(scratch / "deposits"), *BY)
        shutil.copytree(scratch / "deposits", folder / "deposits")
        run(home, "pack", "--entity", "brevanne", "--out", folder / "pack")
        run(home, "keys", "engine", "dubai", "--out", folder / "engine-keys.json")
        run(home, "keys", "application", "--out", folder / "application-keys.json")
        (folder / "answers.json").write_text(json.dumps(answers(home), indent=1, ensure_ascii=False) + "\n")
        with clock_at(ARCHIVED):
            run(home, "archive")
            run(home, "backup", folder / "backup")
        waiting = [events.start(now_ms()), events.hit("spooled", "marsa", at=now_ms())]
        events.spool(home, [events.record(home, waiting, boot=SPOOLED, replica=1)])
        shutil.copytree(home.folder, folder / "home", ignore=shutil.ignore_patterns("projections", "*.lock"))


def answers(home):
    """What the ledger must go on saying, whatever the version and the date."""
    summary = answer(home, "report", "summary", "--to", "2026-03-09")
    extract = ("report", "extract", "--entity", "brevanne", "--person", "user-21", "--csv", *BY)
    return {
        "summary": {key: summary[key] for key in ("requests", "prompt_tokens", "cached_tokens", "cost")},
        "statement": [
            [row["entity"], row["total"]] for row in answer(home, "statement", "2026-01")["totals"]
        ],
        "cases": sorted(row["case"] for row in answer(home, "case", "list", "--to", "2026-03-09")["cases"]),
        "unsealed": "lost-salt-1" in run(home, *extract).stdout,
    }


def _made(folder):
    folder.mkdir()
    return folder


def _traffic(ledger):
    """The demo's first hours, and its smaller incidents."""
    for text in group.policy_texts(START):
        ledger.apply_policy(text, "policy", "generated")
    for act in (group.rates(START), group.owners(START), group.budgets()):
        ledger.record(act, "generated")
    small = ("lost-salt", "out-of-scope", "write-abroad", "expired-permission", "refused", "pasted-key")
    calls = [call for call in ordinary_traffic() if call.at < group.offset_ms(0, 6)]
    calls += [call for call in incidents.planted_traffic() if call.request_id.startswith(small)]
    for each in group.DEPLOYMENTS:
        keys = ledger.home.engine_keys(each.engine)
        feed = EventFeed(ledger, ledger.home.spool, keys, boot_of(each), each.replica)
        run_engine(each, calls, ledger.policies(), keys, START, feed.emit)
        feed.close(START + group.offset_ms(each.last_day))


def _mishaps(ledger):
    """A gap that closes, one that stays, a conflict, and a record that cannot be read."""
    at = now_ms()
    FakeReplica(ledger, boot=LIVE)
    events.send(ledger, [Heartbeat(at)], first=2)
    events.send(ledger, [Heartbeat(at)], first=1)
    events.send(ledger, [Heartbeat(at + 1)], first=1)
    events.send(ledger, [EventLoss(at, at, 1, "spool full")], first=4)
    events.deliver(ledger, [Record("dubai", {}, b"generated")])
    run(
        ledger.home,
        "set-aside",
        "drop",
        answer(ledger.home, "set-aside", "list")["set_aside"][0]["digest"],
        *BY,
    )
    dear = events.hit("dear", "marsa", 10**6, at=at, project="customer-chat", model=group.LARGE_MODEL)
    labels = events.labels(owner="marsa")
    stored, evicted = (
        events.store("dear", at=at, of=labels),
        events.eviction("dear", 60, at, labels, written_at=at),
    )
    events.send(ledger, [dear, stored, evicted])


def _usage(scratch):
    return usage.save_bodies(
        scratch, usage.anthropic_body(id="msg_1", timestamp="2026-02-01T12:00:00Z", entity="marsa")
    )


def _controls(ledger):
    home, replica = ledger.home, FakeReplica(ledger, "difc", boot="00000000000000cc")
    lifted = answer(home, "switch", "off", "--entity", "qanat", *WHY)["control"]
    run(home, "switch", "on", lifted, *WHY)
    run(home, "switch", "off", "--entity", "falkenried", "--project", "support", *WHY)
    purge = answer(home, "purge", "--entity", "qanat", "--document", "deal-memo-88", *WHY)["control"]
    replica.acknowledge()
    replica.purged(purge, {"device": 3200})
    run(home, "purge", "--abandon", purge, *WHY)
    run(home, "revalidate", "--entity", "brevanne", "--person", "employee-4821", *WHY)
    probe = ProbeRecorded(
        probe="ab",
        route="chat-dubai",
        url="http://127.0.0.1:30000",
        model=group.LARGE_MODEL,
        tenants=("marsa",),
        started=now_ms(),
        result="passed",
        checks=(ProbeCheck("generated", "passed", "generated"),),
        arms=(ProbeArm("cold", 1, 100, 0, 8, 0, 90), ProbeArm("warm", 1, 100, 99, 8, 0, 30)),
        requests=2,
        tokens=216,
    )
    ledger.record(probe, "generated")


def _cases_and_people(home):
    first, second, *_ = (row["case"] for row in answer(home, "case", "list")["cases"])
    run(home, "case", "acknowledge", first, *BY)
    run(home, "case", "assign", first, "generated", *BY)
    run(home, "case", "accept", first, "--until", "2026-06-30", "--note", "generated", *BY)
    run(home, "case", "resolve", second, "--note", "generated", *BY)
    lifted = answer(home, "hold", "place", "--entity", "nakheel", *WHY)["hold"]
    run(home, "hold", "lift", lifted, *WHY)
    run(home, "hold", "place", "--entity", "qanat", "--person", "user-11", *WHY)
    run(home, "erase", "--entity", "marsa", "--person", "user-12", "--wait", 0, *WHY)


def _keys_and_prompts(home, scratch):
    """Of each kind, one stays and one is withdrawn."""
    for name in ("kept", "withdrawn"):
        key = answer(home, "api-keys", "create", "--entity", "marsa", "--name", name, *BY)["id"]
        token = answer(home, "api-tokens", "issue", name, "--right", "finance", "--entity", "marsa", *BY)[
            "id"
        ]
        (prompt := scratch / f"{name}.txt").write_text(
            f"You help our customers with their claims, as {name}."
        )
        run(home, "public-prompts", "add", prompt, *WHY)
    run(home, "api-keys", "revoke", key, *WHY)
    run(home, "api-tokens", "revoke", token, *WHY)
    run(home, "public-prompts", "remove", name, *WHY)


def _corrections(home, scratch):
    (sheet := scratch / "accounts.csv").write_text("account,entity\nproj_1,marsa\n")
    run(home, "accounts", "load", sheet, *BY)
    body = usage.anthropic_body(id="msg_9", timestamp="2026-02-02T12:00:00Z", entity="marsa")
    run(
        home,
        "import",
        "usage",
        usage.save_bodies(_made(scratch / "more"), body),
        "--format",
        "anthropic",
        *BY,
    )
    newest = answer(home, "import", "list")["imports"][0]["import_id"]
    run(home, "import", "move", newest, "--entity", "qanat", *WHY)
    run(home, "import", "void", newest, *WHY)


def _policy_changes(ledger, scratch):
    """A rejected proposal, an approved one that turns the archive on, and someone's draft."""
    home, text = ledger.home, group.policy_texts(START)[-1]
    (file := scratch / "proposed.toml").write_text(
        "require_approval = true\n" + text.replace("[ledger]", "[ledger]\narchive_after_days = 1")
    )
    for decision in (("reject", "--reason", "generated"), ("approve",)):
        run(home, "policy", "propose", file, "--at-once", *WHY)
        proposal = answer(home, "policy", "proposals")["proposals"][0]["proposal"]
        run(home, "policy", decision[0], proposal, *decision[1:], "--author", "generated reviewer")
    save_draft(ledger, administrator("generated"), text, ledger.policies().newest.version)


if __name__ == "__main__":
    place = FROZEN / PROJECT["project"]["version"]
    with TemporaryDirectory() as name:
        freeze(draft := Path(name) / "draft")
        shutil.rmtree(place, ignore_errors=True)
        shutil.copytree(draft, place)
