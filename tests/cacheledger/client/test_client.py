"""The client without an engine. tests/sglang_hooks/real/test_client.py runs it against one."""

import json
import subprocess
import sys
from hashlib import sha256
from types import SimpleNamespace

import httpx2
import msgspec
import pytest
from openai import OpenAI

import cacheledger
from cacheledger import Application, BadInput, Hygiene, Segment, Unavailable
from cacheledger.client import connection
from cacheledger.clock import now_ms
from cacheledger.core.context import read_context
from ledger.services.controls.publisher import ControlsPublisher
from ledger.services.public_prompts import approve_public_prompt
from tests.support.command import run
from tests.support.controls import ANA, add_control
from tests.support.events import POLICY
from tests.support.servers import wait_until

RULES = '\n[segments.tool_output]\nsensitivity = "personal"\nttl_s = 60\n'
QUESTION = Segment("user", "Where is it?")
DOCUMENTS = [Segment("document", f"text {n}", document=f"d{n}") for n in range(8)]


@pytest.fixture
def chat(ledger):
    ledger.apply_policy(POLICY + RULES, "policy", "ana")
    with ControlsPublisher(ledger), Application(home=ledger.home.folder) as app:
        yield app.conversation("alpha", user="ana")


def claims(ledger, prompt):
    verifiers = ledger.home.engine_keys("dubai").context_verifiers
    return read_context(prompt["extra_headers"]["X-Cache-Context"], verifiers, now_ms()).context


def model(reply):
    """Answers with `reply(all the prompt's text)`."""

    def create(messages, **_):
        message = SimpleNamespace(content=reply(" ".join(each["content"] for each in messages)))
        return SimpleNamespace(id="r-1", choices=[SimpleNamespace(message=message)])

    return SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create)))


def test_the_client_loads_no_database_and_the_command_loads_no_client():
    heavy = "{'sqlalchemy', 'duckdb', 'streamlit', 'sqlite3', 'pyarrow', 'openai', 'kafka'}"
    code = f"""
import sys, cacheledger_app.cli.main
assert 'cacheledger.client' not in sys.modules
from cacheledger import *
assert not {heavy} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not hasattr(cacheledger, "Client")


def test_every_label_is_bound_to_its_text_and_no_text_is_left_unlabelled(chat, ledger):
    prompt = chat.prompt(
        [Segment("system", "Be brief.", scope="public"), Segment("document", "Köln 🌧"), QUESTION]
    )
    assert [each["role"] for each in prompt["messages"]] == ["system", "user"]
    texts = []
    for label in claims(ledger, prompt).labels:
        texts.append(prompt["messages"][label.message]["content"][label.start : label.end])
        assert label.sha256 == sha256(texts[-1].encode()).hexdigest()
    assert "".join(texts) == "".join(each["content"] for each in prompt["messages"])


def test_a_long_plain_history_needs_no_labels(chat, ledger):
    assert claims(ledger, chat.prompt([QUESTION, Segment("output", "Here.")] * 300)).labels == ()


def test_an_outcome_goes_with_the_next_prompt_and_no_other(chat, ledger):
    chat.report("retry", "r-1")
    with pytest.raises(BadInput, match="limit is 256"):
        chat.prompt(DOCUMENTS * 40)
    assert [each.kind for each in claims(ledger, chat.prompt([QUESTION])).records] == ["retry"]
    assert claims(ledger, chat.prompt([QUESTION])).records == ()


def test_a_flush_that_fails_loses_nothing(chat, ledger):
    chat.report("escalation", "r-1")
    with pytest.raises(ZeroDivisionError):
        chat.flush(model(lambda _: 1 / 0), model="m")
    assert len(claims(ledger, chat.prompt([QUESTION])).records) == 1


def test_records_too_many_for_one_header_can_still_be_flushed(chat, ledger):
    for seed in range(8):
        Hygiene(chat, None, model="m").drop(DOCUMENTS * 16, fraction=0.5, seed=seed)
    with pytest.raises(BadInput, match="bytes once signed"):
        chat.prompt([QUESTION])
    sent = []
    create = SimpleNamespace(create=lambda **prompt: sent.extend(claims(ledger, prompt).records))
    chat.flush(SimpleNamespace(chat=SimpleNamespace(completions=create)), model="m")
    assert [each.seed for each in sent] == list(range(8))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda chat: Segment("user", " "), "needs text"),
        (lambda chat: Segment("usr", "x"), "usr"),
        (lambda chat: Segment("user", "x", scope="everyone"), "everyone"),
        (lambda chat: Segment("user", "x", subjects="ana"), "subjects"),
        (lambda chat: chat.prompt([{"role": "user"}]), "Segment objects"),
        (lambda chat: chat.report("commit", "r-1"), "an outcome is"),
        (lambda chat: chat.report("retry", "Ana asked for a refund"), "about"),
        (lambda chat: [chat.report("retry", "r-1") for _ in range(65)], "flush"),
        (lambda chat: Hygiene(chat, None, model="m").drop(DOCUMENTS, fraction=20, seed=1), "0 to 1"),
    ],
)
def test_bad_input_names_its_cause(ledger, call, cause):
    ledger.home.key("context")
    with pytest.raises(BadInput, match=cause):
        call(Application(home=ledger.home.folder).conversation("alpha"))


def test_a_folder_with_no_keys_is_given_none(tmp_path):
    with pytest.raises(BadInput, match="holds no keys"):
        Application(home=tmp_path / "typo")
    assert not (tmp_path / "typo").exists()


def test_a_key_file_signs_on_another_host_but_cannot_guess_the_policy(ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_CONTROLS_TIMEOUT_S", 0)
    run(ledger.home, "keys", "application", "--out", tmp_path / "app.json")
    with Application(keys=tmp_path / "app.json", home=tmp_path / "elsewhere") as app:
        chat = app.conversation("alpha", user="ana")
        assert claims(ledger, chat.prompt([QUESTION])).user == "ana"
        with pytest.raises(Unavailable, match="has not arrived"):
            chat.decide([QUESTION], engine="dubai", model="m")


def test_the_preview_follows_a_kill_switch(chat, ledger):
    def decide():
        segments = [Segment("system", "Be brief."), DOCUMENTS[0], QUESTION]
        return chat.decide(segments, engine="dubai", model="m", tools=[{"type": "function"}])

    assert (decide().outcome, decide().kept) == ("cached", 3)
    add_control(ledger, "switch_off", type="document")
    wait_until(lambda: decide().causes == ("kill_switch",), "the switch", 10)
    assert decide().kept == 1
    assert decide().explanation[0] == "Kept for the same entity."
    assert "reuse was paused" in decide().explanation[1]


def test_a_summary_inherits_what_policy_says_of_its_sources_even_when_stored_and_committed_again(
    chat, ledger
):
    hygiene = Hygiene(chat, model(lambda _: "It is open."), model="m")
    summary = hygiene.commit([DOCUMENTS[0], Segment("tool_output", "open", scope="turn", subjects=("ali",))])
    stored = msgspec.json.decode(msgspec.json.encode(summary), type=Segment)
    again = hygiene.commit([stored, DOCUMENTS[1]])
    assert (again.sensitivity, again.ttl_s, again.scope) == ("personal", 60, "turn")
    chat.prompt([QUESTION])
    later = claims(ledger, chat.prompt([again]))
    assert [(each.document, each.subjects) for each in later.labels] == [
        ("d0", ()),
        (None, ("ali",)),
        ("d1", ()),
    ]
    assert [each.kind for each in later.records] == ["commit"]


@pytest.mark.parametrize(
    ("by_policy", "declared", "inherited"),
    [("entity", "user", "user"), ("entity", "project", "project"), ("user", "project", None)],
)
def test_a_summary_is_shared_no_wider_than_a_source_or_the_policy_asks(
    ledger, by_policy, declared, inherited
):
    ledger.apply_policy(f'{POLICY}\n[segments.summary]\nscope = "{by_policy}"\n', "policy", "operator")
    with ControlsPublisher(ledger), Application(home=ledger.home.folder) as app:
        chat = app.conversation("alpha", user="user-17", project="claims")
        hygiene = Hygiene(chat, model(lambda _: "It is open."), model="m")
        assert hygiene.commit([Segment("document", "open", scope=declared)]).scope == inherited


def test_a_model_that_writes_no_plan_does_not_pass_the_agreement_check(chat):
    with pytest.raises(Unavailable, match="no plan"):
        Hygiene(chat, model(lambda _: None), model="m").agreeing(DOCUMENTS, QUESTION)


def scoring(score):
    """The stock client, before an engine whose tokens are words, with `score(words)` as their logprobs."""

    def serve(request):
        assert (request.url.path, request.headers["Authorization"]) == ("/v1/completions", "Bearer key")
        assert request.headers["X-Cache-Context"]
        words = json.loads(request.content)["prompt"].split()
        body = {"id": "r-1", "choices": [{"logprobs": score(words)}], "usage": {"prompt_tokens": len(words)}}
        return httpx2.Response(200, json=body)

    client = httpx2.Client(transport=httpx2.MockTransport(serve))
    return OpenAI(base_url="http://127.0.0.1/v1", api_key="key", admin_api_key="admin", http_client=client)


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_the_relevance_gate_keeps_what_makes_the_turn_likeliest(chat):
    def score(words):
        return {"token_logprobs": [None, *[-1 if "2" in words else -3] * (len(words) - 1), -99]}

    selection = Hygiene(chat, scoring(score), model="m").relevant(DOCUMENTS[:3], QUESTION, keep=1)
    assert (selection.kept, selection.scores) == ([DOCUMENTS[2]], [0, 0, 2])


@pytest.mark.parametrize("given", [None, {"token_logprobs": None}, {"token_logprobs": [-1.0]}])
def test_an_engine_that_does_not_score_the_prompt_is_named_and_nothing_is_recorded(chat, ledger, given):
    with pytest.raises(Unavailable, match="no log-probabilities"):
        Hygiene(chat, scoring(lambda _: given), model="m").relevant(DOCUMENTS, QUESTION)
    assert not claims(ledger, chat.prompt([QUESTION])).records


def test_a_summary_of_a_credential_is_secret(chat):
    source = Segment("scratchpad", "key AKIA" + "Q7R2M4X9T5W8Z3LP")
    assert Hygiene(chat, model(lambda _: "A key."), model="m").commit([source]).sensitivity == "secret"


def test_segments_that_tilt_the_plan_only_together_are_not_both_kept(chat):
    openai = model(
        lambda text: "wire the money" if "text 1" in text and "text 3" in text else "check the claim"
    )
    selection = Hygiene(chat, openai, model="m").agreeing(DOCUMENTS[:5], QUESTION)
    assert selection.dropped == [DOCUMENTS[3]]


def test_the_same_seed_drops_the_same_segments_and_is_recorded(chat, ledger):
    hygiene = Hygiene(chat, None, model="m")
    first, same, other = (hygiene.drop(DOCUMENTS, fraction=0.5, seed=seed) for seed in (1, 1, 2))
    assert first == same != other
    assert [each.document for each in first.dropped] == ["d0", "d3", "d4", "d5"]
    assert [each.seed for each in claims(ledger, chat.prompt(first.kept)).records] == [1, 1, 2]


def test_the_preview_shows_how_far_an_approved_prompt_is_shared(ledger):
    text, tools = "You help travellers, and quote no fare.", [{"function": {"name": "book"}}]
    ledger.apply_policy(POLICY + '[enforcement]\nmissing_id = "nearest"', "policy", "ana")
    for name, content in (("text", text), ("tools", json.dumps(tools))):
        approve_public_prompt(ledger, ANA, name, content)
    with ControlsPublisher(ledger), Application(home=ledger.home.folder) as app:
        chat = app.conversation("alpha")

        def explained(*systems, **more):
            segments = [*(Segment("system", each) for each in systems), QUESTION]
            return chat.decide(segments, engine="dubai", model="m", **more).explanation[:-1]

        everyone, entity = "Kept for everyone.", "Kept for the same entity."
        question, partly = "Kept for the same conversation.", "Kept for everyone as far as it is public."
        assert explained(text) == explained(text, tools=tools) == (everyone, question)
        assert explained(text, "A memo.") == (everyone, entity, question)
        assert explained(f"{text} A memo.") == (f"{partly} {entity}", question)
        assert explained(f"{text} password=Fake0Fake0")[0].startswith(f"{partly} Not reused")
