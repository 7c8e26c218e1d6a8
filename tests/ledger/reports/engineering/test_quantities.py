"""Counts as people type them."""

import pytest

from cacheledger.core.errors import BadInput
from ledger.reports.engineering.what_if.quantities import parse_counts


@pytest.mark.parametrize(
    "text", ["800k", "800K", "800 k", "0.8M", "0.8 million", "800,000", "800_000", " 800000 ", "800k tokens"]
)
def test_each_usual_spelling_is_read(text):
    assert parse_counts(text) == [800_000]


@pytest.mark.parametrize("text", ["50k 1.5M", "50k,1.5M", "50,000, 1,500,000", "50000;1500000", "50 k 1.5 m"])
def test_several_counts_are_read(text):
    assert parse_counts(text) == [50_000, 1_500_000]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("800.000", "decimal point or a thousands separator"),
        ("800 000", "one number or several"),
        ("1,5M", "more than one thing"),
        ("50000,200000", "more than one thing"),
        ("80GB", "size in bytes"),
        ("1B", "size in bytes"),
        ("1.5", "not a whole number"),
        ("-5", "not a number"),
        ("lots", "not a number"),
        ("tokens", "not a number"),
    ],
)
def test_a_doubtful_spelling_is_refused(text, message):
    with pytest.raises(BadInput, match=message):
        parse_counts(text)
