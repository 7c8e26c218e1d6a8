"""A form's change keeps the rest of the policy's text, in any layout, and shows in its sentences."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.policy.model import Policy
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.times import parse_instant
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.reports.compliance.policy_rules import policy_changes
from ledger.services.policy_editing import PolicyItem, with_effective, with_item, with_settings, without_item
from ledger.services.starter_policy import blank_policy, example_policy

SCC = {"from": "de", "to": "ae", "sensitivities": ["internal"], "valid_until": date(2030, 1, 1)}
LAYOUTS = {
    "inline": example_policy(),
    "tables": """EFFECTIVE = 2026-01-01 # A comment.
[Jurisdictions.ae]
[Jurisdictions.de]
[entities.bank]
Name = "The bank"
[[transfers]]
id = "old"
from = "ae"
to = "de"
sensitivities = ["internal"]
# About the engines.
[engines.dubai]
replicas = 2
[entities.insurer.projects.hr.segments.user]
ttl_s = 5
""",
    "dotted": """effective = "2026-01-01"
transfers = [{ id = "old", from = "ae", to = "de", sensitivities = "internal" }]
jurisdictions = { ae = {}, de = {} }
entities.bank.name = "The bank" # A comment.
entities.insurer.jurisdiction = "ae"
engines.dubai.replicas = 2
""",
}


def comments(text):
    return [line.partition("#")[2] for line in text.splitlines() if "#" in line]


@pytest.mark.parametrize("original", LAYOUTS.values(), ids=LAYOUTS)
def test_adding_changing_and_removing_keep_every_comment_and_other_setting(original):
    added = {
        PolicyItem("jurisdictions", "u.s"): {"name": 'The "US"'},
        PolicyItem("entities", "شركة"): {"name": None, "jurisdiction": "u.s"},
        PolicyItem("projects", "claims", "bank"): {"name": "Claims"},
        PolicyItem("projects", "pay", "insurer"): {},
        PolicyItem("transfers", "scc"): SCC,
        PolicyItem("sharing", "manuals"): SCC | {"from": "bank", "to": "insurer"},
    }
    text = original
    for item, values in added.items():
        text = with_item(text, item, values, is_new=True)
    changed = with_item(
        text, PolicyItem("entities", "bank"), {"name": "B", "jurisdiction": "de"}, is_new=False
    )
    changed = with_item(changed, PolicyItem("transfers", "scc"), SCC | {"valid_until": None}, is_new=False)
    changed = with_settings(changed, require_approval=True, preset="strict", ledger_place="de")
    changed = with_effective(changed, "p", datetime(2026, 11, 1, tzinfo=ZoneInfo("Asia/Riyadh")))
    policy, effective = parse_policy(changed)
    assert effective == parse_instant("2026-10-31T21:00:00Z")
    assert (policy.entities["bank"].name, policy.entities["bank"].projects["claims"].name) == ("B", "Claims")
    assert (policy.transfers[-1].valid_until, policy.ledger.jurisdiction) == (date.max, "de")
    assert policy.require_approval and comments(changed) == comments(original)
    for item in reversed(added):
        text = without_item(text, item)
    assert parse_policy(text) == parse_policy(original) and comments(text) == comments(original)


def test_what_is_added_goes_above_the_comment_of_the_next_table():
    text = with_item(blank_policy(), PolicyItem("jurisdictions", "ae"), {"name": "UAE"}, is_new=True)
    assert '[jurisdictions]\nae = {name = "UAE"}\n\n## The legal entities' in text


def test_a_place_that_is_still_named_is_not_removed():
    with pytest.raises(
        BadInput, match="by the entity The bank, the entity The insurer, the engine dubai, the l"
    ):
        without_item(example_policy(), PolicyItem("jurisdictions", "ae"))


CHANGED_SETTINGS = {
    "preset": 'preset = "strict"',
    "require_approval": "require_approval = true",
    "jurisdictions": "[jurisdictions.x]",
    "ledger": "ledger.expire_after_days = 30",
    "entities": "[entities.a.projects.p]",
    "engines": "engines.e.encrypted.host = false",
    "providers": "[providers.p]",
    "transfers": '[[transfers]]\nid = "t"\nfrom = "j"\nto = "j"\nsensitivities = []',
    "sharing": '[[sharing]]\nid = "t"\nfrom = "b"\nto = "b"\nsensitivities = []',
    "segments": 'segments.system.scope = "public"',
    "sensitivities": "sensitivities.personal.longest_ttl_s = 3601",
    "enforcement": "enforcement.cold_share = 0.5",
    "cases": "cases.chance_tokens = 4096",
    "exposure_limits": '[[exposure_limits]]\nid = "l"\nreuses = 5',
    "finding_limits": '[[finding_limits]]\nid = "l"\nfindings = 5',
    "contracts": 'contracts.chat.mode = "enforce"',
    "gateways": '[gateways.g]\npreset = "litellm"',
    "issuers": '[issuers.i]\nissuer = "i"\naudience = "a"\njwks_url = "https://id.example"\nentity = "b"',
}


def test_an_approver_is_shown_a_change_of_any_table(ledger):
    assert CHANGED_SETTINGS.keys() == {each.name for each in msgspec.structs.fields(Policy)} - {"format"}
    template = "effective = 2026-01-01\n{}\n[jurisdictions.j]\n[entities.b]"
    with LedgerReader(ledger, EVERYONE) as reader:
        for key, setting in CHANGED_SETTINGS.items():
            old, new = (parse_policy(template.format(each))[0] for each in ("", setting))
            assert policy_changes(reader, old, new).rows, key
