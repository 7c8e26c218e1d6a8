"""API keys and public prompts are managed on their pages, from an empty ledger."""

import re

from cacheledger.core.api_keys import api_key_digest
from ledger.access import EVERYONE, Principal, Viewer
from ledger.services.api_keys import create_api_key
from tests.support.controls import ANA, active_controls
from tests.support.events import POLICY, send
from tests.support.mixed_traffic import ModelledServer, Team, mixed_traffic
from tests.support.pages import open_page

HANDBOOK = "You help our customers with their claims."


def test_a_key_is_shown_until_it_is_copied_and_is_then_revoked(ledger):
    page = open_page(ledger, "api-keys")
    page.choose("Entity", "Another id")
    page.fill("Entity id", "bank")
    page.fill("Name of the key", "claims-bot")
    page.press("Review")
    assert "does not list the entity 'bank'" in page.text and not active_controls(ledger).api_keys
    page.press("Create the key")
    page.redraw()
    [secret] = re.findall(r"clk_\w+", page.text)
    assert [each.digest for each in active_controls(ledger).api_keys] == [api_key_digest(secret)]
    page.press("I have copied it")
    assert secret not in page.source + "".join(page.history) + str(page.app.session_state)
    page.tick("Revoke a key")
    page.choose("Key", "claims-bot")
    page.fill("Reason", "It leaked")
    page.press("Review")
    page.press("Revoke the key")
    assert page.figures == {"active": "0", "revoked": "1"} and not active_controls(ledger).api_keys


def test_a_gateways_key_is_only_for_an_operator_of_all_entities(ledger):
    ledger.apply_policy(POLICY + '[gateways.litellm]\npreset = "litellm"', "p", "ana")
    create_api_key(ledger, ANA, entity="gamma", name="theirs")
    page = open_page(ledger, "api-keys")
    page.tick("Create a key for a gateway")
    page.choose("Gateway", "litellm")
    page.press("Review")
    page.press("Create the key")
    assert active_controls(ledger).api_keys[-1].gateway == "litellm"
    page = open_page(ledger, "api-keys", Principal("cy", {"operate": Viewer(frozenset({"alpha"}))}))
    page.tick("Revoke a key")
    assert len(page.widget("Action").options) == 2 and page.widget("Key").options == []
    assert "Review" not in open_page(ledger, "api-keys", Principal("cy", {"compliance": EVERYONE})).buttons


def test_a_prompt_is_previewed_approved_and_withdrawn(ledger):
    page = open_page(ledger, "public-prompts")
    page.fill("Name of the prompt", "handbook")
    page.fill("Exact text", "Too short")
    page.fill("Reason", "It is on our website")
    page.press("Review")
    assert "too short to approve" in page.text
    page.fill("Exact text", "")
    page.upload("Or a text file", "handbook.txt", HANDBOOK.encode())
    page.press("Review")
    assert HANDBOOK in page.text and not active_controls(ledger).public_prompts
    page.press("Approve as public")
    assert [(row["Name"], row["Approved by"]) for row in page.rows("Prompts")] == [("handbook", "ana")]
    page.tick("Withdraw an approval")
    page.choose("Prompt", "handbook")
    page.fill("Reason", "It changed")
    page.press("Review")
    page.press("Withdraw the approval")
    assert not active_controls(ledger).public_prompts
    page.open_tab("Candidates")
    assert "nothing to compare" in page.text


def test_an_officer_sees_what_several_entities_send_unless_limited_to_one(ledger):
    ledger.apply_policy(POLICY, "p", "ana")
    server = ModelledServer(ledger.home, "observe", POLICY)
    server.serve_all(mixed_traffic([Team(each, "chat", "chat") for each in ("alpha", "beta")], sessions=1))
    send(ledger, server.events)
    page = open_page(ledger, "public-prompts?tab=candidates", Principal("cy", {"compliance": EVERYONE}))
    [row] = page.rows("Prompts that several entities send")
    assert (row["Part of the prompt"], row["Sent by"]) == ("Instructions", "Alpha; Beta")
    page = open_page(ledger, page.url, Principal("cy", {"compliance": Viewer(frozenset({"alpha"}))}))
    assert page.tables == [] and "Beta" not in page.source


def test_only_an_officer_of_all_entities_may_approve_a_prompt(ledger):
    for rights in ({"engineering": EVERYONE}, {"compliance": Viewer(frozenset({"alpha"}))}):
        assert "Review" not in open_page(ledger, "public-prompts", Principal("cy", rights)).buttons
