"""Approving a prompt from a file, as people save it."""

import json

import msgspec
import pytest

from cacheledger.core.errors import Forbidden
from cacheledger.core.public_prompts import PublicPromptIndex
from ledger.access import EVERYONE, Principal, Viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.compliance.audit import audit_trail
from ledger.services.controls.active import build_controls
from ledger.services.public_prompts import approve_public_prompt, remove_public_prompt
from tests.support.command import run

TEXT = "You help travellers in Zürich.\n\nBe brief, and quote no fare."
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": "Does it.", "parameters": {"type": "object"}},
    }
    for name in ("book", "cancel")
]


def controls(ledger):
    with ledger.database.reading() as connection:
        return build_controls(connection, 0)


@pytest.fixture
def add(ledger, tmp_path):
    def add(content, *flags, name="travel.md", **expected):
        file = tmp_path / name
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return run(ledger.home, "public-prompts", "add", str(file), *flags, **expected)

    return add


@pytest.mark.parametrize("saved", [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n") + "\r\n", f"\n{TEXT}\n\n"])
def test_a_text_matches_however_it_was_saved(ledger, add, saved):
    add(saved)
    assert PublicPromptIndex(controls(ledger).public_prompts).approved_ends([f"{TEXT} Memo"]) == [len(TEXT)]


@pytest.mark.parametrize(
    "saved",
    [
        json.dumps(TOOLS),
        "\ufeff" + json.dumps({"model": "m", "tools": TOOLS[::-1]}, indent=2, sort_keys=True) + "\r\n",
        json.dumps([each["function"] for each in TOOLS]),
    ],
)
def test_a_tool_set_matches_however_it_was_saved(ledger, add, saved):
    add(saved, name="tools.json")
    index = PublicPromptIndex(controls(ledger).public_prompts)
    assert (index.approves_tools(TOOLS), index.approves_tools(TOOLS[:1])) == (True, False)


def test_approval_and_removal_are_recorded_and_sent_without_the_text(ledger, add):
    assert b"public_prompts" not in msgspec.json.encode(controls(ledger))
    assert "public prompt travel" in add(TEXT, "--author", "ana").stdout
    approved = controls(ledger)
    assert "already approved, as 'travel'" in add(TEXT + "\n", name="copy.txt").stderr
    assert "remove that, or use another name" in add(TEXT + " More.", status=2).stderr
    assert controls(ledger) == approved
    run(ledger.home, "public-prompts", "remove", "travel", "--author", "ben")
    assert controls(ledger).public_prompts == ()
    assert controls(ledger).version > approved.version
    assert (
        "no public prompt 'travel'" in run(ledger.home, "public-prompts", "remove", "travel", status=2).stderr
    )
    listed = run(ledger.home, "public-prompts", "list", "--csv").stdout
    assert all(each in listed for each in ("travel", "ana", "ben"))
    with LedgerReader(ledger, EVERYONE) as reader:
        trail = audit_trail(reader, log="admin").table("entries").rows
    assert {(row["source"], row["words"]) for row in trail} >= {
        ("ana", "ana approved the public prompt travel."),
        ("ben", "ben withdrew the approval of the public prompt travel."),
    }
    files = [path for path in ledger.home.folder.rglob("*") if path.is_file()]
    assert files and not any(b"travellers" in path.read_bytes() for path in files)
    assert b"travellers" not in msgspec.json.encode(approved)


def test_waiting_fails_while_no_engine_has_acknowledged(add):
    assert "not done on every engine" in add(TEXT, "--wait", "0", status=1).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "too short"),
        ("Be kind." + " " * 50, "needs 20 characters besides white space, and has 7"),
        (f"{TEXT}\npassword = Fake0Fake0Fake0", "line 4 seems to hold a credential (keyword)"),
        (TEXT.encode("utf-16"), "save it as UTF-8"),
        (TEXT.replace("ü", "u").encode("utf-16-le"), "save it as UTF-8"),
        (json.dumps(TOOLS)[:-1], "begins like a tool set, but is not valid JSON"),
        (json.dumps({"tools": []}), "a JSON list of tools"),
        (json.dumps([{"role": "system", "content": TEXT}]), "a JSON list of tools"),
        ("a" * (2 * 1024 * 1024 + 1), "larger than the limit"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_file_that_cannot_be_approved_is_refused_by_its_cause(ledger, add, content, message):
    assert message in add(content, status=2).stderr
    assert controls(ledger).public_prompts == ()


@pytest.mark.parametrize("rights", [{"compliance": Viewer(frozenset({"alpha"}))}, {"operate": EVERYONE}])
def test_only_compliance_for_every_entity_may_approve_or_remove(ledger, add, rights):
    add(TEXT)
    with pytest.raises(Forbidden):
        approve_public_prompt(ledger, Principal("ana", rights), "other", TEXT + " More.")
    with pytest.raises(Forbidden):
        remove_public_prompt(ledger, Principal("ana", rights), "travel")
