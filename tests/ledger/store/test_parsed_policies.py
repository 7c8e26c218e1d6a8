"""A policy is parsed once for all processes, and a damaged copy of the result changes nothing."""

import random

import pytest

from cacheledger.core.policy.parser import parse_policy
from ledger.ledger import Ledger
from ledger.services.starter_policy import example_policy
from ledger.store import parsed_policies
from tests.support import damage
from tests.support.events import POLICY

TEXTS = (POLICY, example_policy(), POLICY + "[contracts.main]\npage_size = { min = 1, max = 16 }\n")


def read_anew(home):
    with Ledger(home) as ledger:
        return [each.policy for each in ledger.policies().versions]


@pytest.fixture
def expected(ledger):
    for number, text in enumerate(TEXTS, 1):
        ledger.apply_policy(text, "policy", "ana")
        assert len(ledger.policies().versions) == number
    return [parse_policy(text)[0] for text in TEXTS]


def test_another_process_gets_the_same_policies_and_parses_none(ledger, expected, monkeypatch):
    monkeypatch.delattr(parsed_policies, "parse_policy")
    assert read_anew(ledger.home) == expected


@pytest.mark.parametrize("harm", damage.TO_A_FILE)
def test_a_damaged_file_is_not_believed(ledger, expected, harm):
    files = sorted(ledger.home.parsed_policies.iterdir())
    assert len(files) == len(TEXTS)
    for number, file in enumerate(files):
        harm(file, random.Random(number))
    assert read_anew(ledger.home) == expected


def test_one_versions_file_does_not_pass_for_anothers(ledger, expected):
    first, *others = sorted(ledger.home.parsed_policies.iterdir())
    for file in others:
        file.write_bytes(first.read_bytes())
    assert read_anew(ledger.home) == expected
