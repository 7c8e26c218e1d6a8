import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.policy.model import Policy, PolicyHistory, PolicyVersion
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.times import parse_instant
from tests.support.events import POLICY

TRANSFER = '[[transfers]]\nid = "t"\nfrom = "ae"\nto = "de"\nsensitivities = ["internal"]\n'


def test_letter_case_and_line_ends_do_not_change_a_policy():
    clean = POLICY + TRANSFER + '[segments.system]\nscope = "public"\n'
    typed = clean.replace("effective = 2026-01-01", 'Effective = "2026-01-01"').replace(
        "[entities]", "[Entities]"
    )
    typed = typed.replace('["internal"]', '"Internal"').replace("system]\nscope", "System]\nSCOPE")
    assert parse_policy(typed.replace("\n", "\r\n")) == parse_policy(clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("effective = ", r"Invalid value \(at end of document\)"),
        ("preset = 'strict'", "effective: missing"),
        ("effective = '01/02/2026'", "effective: 01/02/2026 is not a date"),
        ("effective = 2026-01-01\nformat = 2", "format: 2 is not one of 1"),
        (
            POLICY.replace('"de" }', '"DE" }'),
            "entities.gamma.jurisdiction: 'DE' is not listed.*did you mean 'de'",
        ),
        (POLICY + "[engines.x]\njurisdicton = 'ae'", "engines.x.jurisdicton: .* did you mean 'jurisdiction'"),
        (POLICY + "[engines.x]\nreplicas = 0", "engines.x.replicas: 0 is not a whole number from 1 to 4096"),
        (POLICY + "[segments.user]\nscope = 'team'", "segments.user.scope: 'team' is not one of .*project"),
        (POLICY + "[segments.prompt]\nscope = 'user'", "segments: 'prompt' is not one of"),
        (POLICY + TRANSFER.replace('to = "de"\n', ""), r"transfers\[1\].to: missing"),
        (POLICY + TRANSFER * 2, r"transfers\[2\].id: 't' is used twice"),
        (POLICY + TRANSFER + "valid_until = '31.1.26'", r"transfers\[1\].valid_until: 31.1.26 is not a date"),
        (POLICY + TRANSFER + "valid_from = 2026-02-01\nvalid_until = 2026-01-01", ".*before valid_from"),
        (
            POLICY + TRANSFER.replace("transfers", "sharing"),
            r"sharing\[1\].from: 'ae' is not listed under \[ent",
        ),
        ("x = " + "[" * 100_000, ".*(nested too deeply|nested)"),
        ("#" * 600_000, "it is larger than the limit"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_policy_names_the_file_the_key_and_the_cause(text, message):
    with pytest.raises(BadInput, match=f"^p.toml: {message}"):
        parse_policy(text, "p.toml")


def test_the_newest_version_whose_time_has_come_is_in_force():
    history = PolicyHistory(PolicyVersion(n, at, Policy()) for n, at in [(1, 100), (2, 300), (3, 200)])
    assert [history.at(at).version for at in (99, 100, 199, 200, 300)] == [0, 1, 1, 3, 3]


def test_a_policy_may_begin_at_a_local_time():
    assert parse_policy("effective = 2026-08-01T00:00:00+09:00")[1] == parse_instant("2026-07-31T15:00:00Z")


def test_a_line_that_is_not_toml_is_quoted_with_invisible_characters_escaped():
    with pytest.raises(BadInput, match=r"line 2.*'preset =\\xa0\"strict\"'"):
        parse_policy('effective = 2026-01-01\npreset =\xa0"strict"\n')
