"""The probes against the real decision on a modelled cache, behind HTTP. A character is a token."""

import json
import re
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cacheledger.clock import Clock, now_ms
from cacheledger.core.context import read_context
from cacheledger.core.events import PrivateFields
from cacheledger.core.policy.labelling import Span
from cacheledger.core.probes import ProbeRecorded
from tests.support.command import answer, on_a_terminal, run
from tests.support.enforcing import ModelledEngine
from tests.support.events import hit, send, start
from tests.support.money import load_rates, rate
from tests.support.servers import free_ports


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.reply({"data": [{"id": "m"}]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.asked += 1
        context = read_context(self.headers["X-Cache-Context"], server.verifiers, now_ms()).context
        labels = context.labels if context else ()
        parts = [
            (
                Span("user", [each for each in labels if each.message == index]),
                list(output["content"].encode()),
            )
            for index, output in enumerate(body["messages"])
        ]
        cached = server.reported(server.cache.ask(context, *parts, salt=body.get("cache_salt")))
        text = " ".join(each["content"] for each in body["messages"])
        usage = {"prompt_tokens": sum(len(tokens) for _, tokens in parts), "completion_tokens": 1}
        usage["prompt_tokens_details"] = {"cached_tokens": cached} if cached else None
        message = server.says(text, cached)
        self.reply({"id": f"id-{server.asked}", "choices": [{"message": message}], "usage": usage})

    def reply(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def facts(text, _cached=0):
    return {"content": " ".join(re.findall(r"(?:number is|office is in) (\w+)", text))}


@pytest.fixture
def engine(ledger):
    send(ledger, [start(route="chat", release="r1")])
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.verifiers = {key.name: key.public() for key in ledger.home.keys("context")}
    server.cache, server.asked, server.says, server.reported = (
        ModelledEngine(),
        0,
        facts,
        lambda cached: cached,
    )
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def arguments(name, url, *more):
    other = ("--other-tenant", "beta") if name == "isolation" else ()
    return ("probe", name, url, "--route", "chat", "--tenant", "alpha", "--words", 32, *other, *more)


def results(ledger, engine, name, *more, status=0):
    output = answer(ledger.home, *arguments(name, engine.url, *more), status=status)
    return {each["name"]: each["result"] for each in output["checks"]}


def test_the_canary_fails_where_all_is_shared_and_the_route_shows_its_last_result(ledger, engine):
    def evidence():
        [row] = answer(ledger.home, "contract", "show", "chat")["probes"]
        return row["result"], row["standing"], row["release"]

    assert set(results(ledger, engine, "isolation").values()) == {"passed"}
    assert evidence() == ("passed", "not seen in the route's events", None)
    send(ledger, [hit(at=now_ms(), private=PrivateFields(request_id="id-1"))])
    assert evidence() == ("passed", "current", "r1")
    send(ledger, [start(now_ms(), route="chat", release="r2")], boot="f" * 16)
    assert evidence() == ("passed", "a replica has started since", "r1")

    engine.cache = ModelledEngine(enforcing=False)
    found = results(ledger, engine, "isolation", status=1)
    assert (found.pop("same_tenant_hit"), set(found.values())) == ("passed", {"failed"})
    assert evidence()[0] == "failed"
    assert answer(ledger.home, "report", "probes")["runs_not_passed"] == 1


def test_a_terminal_sees_that_a_probe_runs(ledger, engine):
    output, shown = on_a_terminal(ledger.home, *arguments("isolation", engine.url, "--author", "ana"))
    assert output["result"] == "passed" and b"Probing" in shown


def test_an_engine_that_caches_nothing_does_not_pass_as_isolated(ledger, engine):
    engine.reported = lambda _: 0
    found = results(ledger, engine, "isolation", status=1)
    assert (found.pop("same_tenant_hit"), set(found.values())) == ("failed", {"not_checked"})


def test_a_planted_document_must_stay_in_its_turn_in_the_cache_and_in_answers(ledger, engine):
    assert set(results(ledger, engine, "contamination").values()) == {"passed"}
    heard = []
    engine.cache = ModelledEngine(enforcing=False)
    engine.says = lambda text, _: heard.append(text) or facts(" ".join(heard))
    assert set(results(ledger, engine, "contamination", status=1).values()) == {"failed"}


def test_ab_prices_both_arms_and_blames_the_cache_only_for_what_cold_answers_do_not_show(ledger, engine):
    load_rates(ledger, rate(input=Decimal(10), cache_read=Decimal(1), output=Decimal(20)))
    cold, warm = answer(ledger.home, *arguments("ab", engine.url, "--count", 1))["arms"]
    tokens, cached = warm["prompt_tokens"], warm["cached_tokens"]
    assert Decimal(cold["cost"]) * 10**6 == 10 * tokens + 20
    assert Decimal(warm["cost"]) * 10**6 == 10 * (tokens - cached) + cached + 20
    engine.says = lambda _, cached: {"content": str(cached)}
    assert results(ledger, engine, "ab", status=1)["outputs_agree"] == "failed"
    engine.says = lambda *_: {"content": str(engine.asked)}
    assert results(ledger, engine, "ab", status=1)["outputs_agree"] == "not_checked"


def test_tool_calls_are_compared_only_where_some_were_made(ledger, engine, tmp_path):
    path = tmp_path / "prompts.jsonl"
    path.write_text(json.dumps({"messages": [{"role": "user", "content": "x" * 50}], "tools": [{}]}) + "\n\n")
    assert results(ledger, engine, "ab", "--prompts", path, status=1)["tool_calls_agree"] == "not_checked"
    engine.says = lambda _, cached: {"tool_calls": [{"function": {"name": "b" if cached else "a"}}]}
    assert results(ledger, engine, "ab", "--prompts", path, status=1)["tool_calls_agree"] == "failed"
    path.write_text('{"prompt": "hi"}')
    assert "line 1" in run(ledger.home, *arguments("ab", engine.url, "--prompts", path), status=2).stderr


def test_chaos_finds_an_answer_that_needed_a_dropped_message_and_reuse_across_a_rotation(ledger, engine):
    assert set(results(ledger, engine, "chaos", "--count", 2).values()) == {"passed"}
    engine.says = lambda text, _: facts(text if "Noted" in text else "")
    engine.reported = lambda cached: cached or 5
    found = results(ledger, engine, "chaos", "--count", 2, status=1)
    assert [name for name in found if found[name] == "failed"] == [
        "rotation_ends_reuse",
        "answers_survive_drop",
    ]


@pytest.mark.parametrize(
    ("bound", "limit", "field"), [("requests", 9, "requests"), ("tokens", 1500, "tokens")]
)
def test_a_probe_stops_at_its_limit_and_the_remaining_checks_do_not_pass(ledger, engine, bound, limit, field):
    found = results(ledger, engine, "isolation", f"--max-{bound}", limit, status=1)
    [recorded] = ledger.admin_actions(ProbeRecorded)
    assert (found["other_user"], recorded.act.result) == ("not_checked", "not_checked")
    assert getattr(recorded.act, field) <= limit
    assert recorded.act.requests == engine.asked + 1


def test_an_engine_that_is_down_or_silent_gives_one_line_and_no_evidence(ledger, engine, monkeypatch):
    (port,) = free_ports(1)
    down = run(ledger.home, *arguments("isolation", f"http://127.0.0.1:{port}"), status=1)
    assert (
        down.output
        == f"cacheledger: the engine at http://127.0.0.1:{port} did not answer (Connection refused)\n"
    )
    released = threading.Event()
    readings = iter([0.0])  # After the first reading, all but 0.1 s of the limit has passed.
    monkeypatch.setattr(Clock, "monotonic", lambda _: next(readings, 0.9))
    engine.says = lambda *_: released.wait(30) and {}
    silent = run(ledger.home, *arguments("isolation", engine.url, "--max-seconds", 1), status=1)
    released.set()
    assert silent.output.endswith("was not done within --max-seconds 1\n")
    assert not ledger.admin_actions(ProbeRecorded)


def test_a_mistake_in_the_command_sends_nothing(ledger, engine):
    for url, more, output in (
        (engine.url, ("--route", "caht"), "knows no route"),
        (engine.url, ("--other-tenant", "alpha"), "must differ"),
        (engine.url.removeprefix("http://"), (), "in full"),
        (engine.url.replace("//", "//me:secret@"), (), "no password"),
    ):
        assert output in run(ledger.home, *arguments("isolation", url, *more), status=2).stderr
    assert engine.asked == 0
