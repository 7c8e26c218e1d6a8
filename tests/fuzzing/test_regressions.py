"""The right answer to each input that once got a wrong one, and to files past their limits."""

import json
from types import SimpleNamespace

import jwt
import pytest

from cacheledger.core.context import AUDIENCE, read_context, read_labels
from cacheledger.core.errors import MAX_MESSAGE_CHARS, BadInput
from cacheledger.core.events import Hit
from cacheledger.core.keys import Key
from cacheledger.core.toml import MAX_DEPTH, parse_toml
from cacheledger.engine.settings import read_policy
from cacheledger.home import Home
from cacheledger.key_files import read_application_keys, read_engine_keys, read_keys
from cacheledger.transport.kafka.messages import DAMAGE_HEADER, to_delivery
from cacheledger.transport.kafka.url import KafkaUrl
from dashboards.access.file import read_access
from ingest.importers.sheets.rates import read_rates
from ledger.services.alerts.destinations import read_destinations
from ledger.store.writer import LogWriter, UnreadableRecord
from tests.support.command import run
from tests.support.events import POLICY, T0, entries, hit, send
from tests.support.usage import anthropic_body, save_bodies

READERS = {
    "policy": read_policy,
    "access": read_access,
    "alerts": lambda path: read_destinations(Home(path.parent)),
    "keys": read_keys,
    "engine keys": read_engine_keys,
    "application keys": read_application_keys,
    "password": lambda path: KafkaUrl.parse(f"kafka://u@localhost/t?password_file={path}"),
}


@pytest.mark.parametrize("name", READERS)
def test_a_huge_file_of_settings_is_refused_unread(name, tmp_path):
    with (path := tmp_path / "alerts.toml").open("wb") as file:
        file.truncate(2**36)  # Sparse, and more than memory holds.
    with pytest.raises(BadInput, match=r"524288 bytes|512 KiB"):
        READERS[name](path)


def test_toml_is_read_up_to_its_limits_and_refused_past_them():
    assert parse_toml("a." * (MAX_DEPTH - 1) + f"a = {2**63 - 1}")
    for text in ("a." * 200_000 + "a = 1", "[" + "'a' . " * 50_000 + "a]", "a = " + "[" * 40 + "]" * 40):
        with pytest.raises(BadInput, match="32 levels"):
            parse_toml(text)
    for number in ("9" * 5000, "0x" + "f" * 5000):
        with pytest.raises(BadInput, match="64 bits"):
            parse_toml(f"a = {number}")


def test_a_nul_in_a_name_or_a_reason_does_not_stop_the_consumer(each_ledger):
    send(each_ledger, [hit(entity="a\0b", person="k:01")])
    [kept] = [each.event for each in entries(each_ledger) if isinstance(each.event, Hit)]
    assert kept.caller.entity == "a\0b"
    assert send(each_ledger, [hit(person="k:\0")])["set_aside"] == 1

    message = SimpleNamespace(offset=0, key=b"", value=b"", headers=[(DAMAGE_HEADER, b"torn\0")])
    reject = UnreadableRecord("source", 1, to_delivery(message, "source", "local").damage, None)
    assert (
        LogWriter(each_ledger.database, each_ledger.parsed_policies).write("local", [reject], {}, T0)[
            "set_aside"
        ]
        == 1
    )


def test_a_signed_claim_with_half_a_surrogate_pair_is_refused():
    key = Key("k", bytes(32))
    token = jwt.encode({"entity": "\ud800", "aud": AUDIENCE, "exp": T0}, key.signer(), "EdDSA", {"kid": "k"})
    with pytest.raises(BadInput, match="not valid Unicode"):
        read_context(token, {"k": key.public()}, T0)


def test_a_message_that_quotes_a_huge_value_keeps_its_location():
    with pytest.raises(BadInput, match=r"\AX-Cache-Labels: .*x…x.*\$\[0\]\.scope`\Z") as refusal:
        read_labels(json.dumps([{"scope": "x" * 40_000}]))
    assert len(str(refusal.value)) == MAX_MESSAGE_CHARS


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (anthropic_body(entity="\u0958" * 256), "`entity` is longer"),
        (anthropic_body(region="\u0130" * 256), "`region` is longer"),
        (anthropic_body(project=10**300), "line 2"),
        (
            anthropic_body(
                usage={
                    "iterations": [{"type": "compaction", "input_tokens": 2**32 - 1, "output_tokens": 1}]
                    * 300
                }
            ),
            "2^40",
        ),
    ],
)
def test_usage_that_no_batch_could_carry_is_refused_with_its_line(home, tmp_path, body, cause):
    printed = run(
        home,
        "import",
        "usage",
        save_bodies(tmp_path, anthropic_body(), body),
        "--format",
        "anthropic",
        status=2,
    ).stderr
    assert "line 2" in printed and cause in printed


def test_a_price_that_would_round_up_past_18_digits_is_refused(tmp_path):
    (tmp_path / "rates.csv").write_text(f"model,currency,input\nm,USD,{'9' * 18}.{'9' * 11}\n")
    with pytest.raises(BadInput, match=r"row 2: input: .* or 10 after it"):
        read_rates(tmp_path / "rates.csv")


def test_a_tier_that_outgrows_a_name_when_folded_is_refused(tmp_path):
    (tmp_path / "rates.csv").write_text(f"model,tier,currency,input\nm,{'ß' * 200},USD,1\n", encoding="utf-8")
    with pytest.raises(BadInput, match="row 2: tier: it is longer than 256"):
        read_rates(tmp_path / "rates.csv")


def test_every_admin_action_limits_its_authors_name(ledger):
    with pytest.raises(BadInput, match="up to 256 printable"):
        ledger.apply_policy(POLICY, "policy", "a" * 257)
