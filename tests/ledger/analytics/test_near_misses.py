import pytest

from ledger.analytics.near_misses import id_variants, ids_named, ids_resembling

NAMES = {"marsa": "Marsa Azraq Freight LLC", "brevanne": "Société Brévanne", "team-10": "team-10"}


@pytest.mark.parametrize(
    ("typed", "known", "difference"),
    [
        ("User-3", "user-3", "letter case"),
        ("user-3", "USER-3", "letter case"),
        ("Rene\u0301e", "Renée", "Unicode form"),
        ("renée", "renee", "accents"),
        ("user-\u0663", "user-3", "Unicode form"),
        ("user 3", "user-3", "spaces"),
        ("User_3", "user-3", "punctuation"),
        ("user3", "user-3", "punctuation"),
        ("user\u20133", "user-3", "punctuation"),
        ('"anna@x",', "anna@x", "punctuation"),
        ("user-3", "user-003", "leading zeros"),
        ("0042", "42", "leading zeros"),
        ("usr-11", "user-11", "one character"),
        ("Uesr-11", "user-11", "one character"),
        ("userr-11", "user-11", "one character"),
        ("usar-11", "user-11", "one character"),
        ("user-1O", "user-10", "one character"),
    ],
)
def test_a_slip_leads_to_the_id_that_was_meant(typed, known, difference):
    assert difference in id_variants(typed)[known]


@pytest.mark.parametrize("other", ["user-4", "user-33", "user-", "user-3", "admin-3"])
def test_another_number_is_another_id(other):
    assert other not in id_variants("user-3")


def test_another_serial_letter_is_another_id():
    assert "probe-b" not in id_variants("probe-a")
    assert ids_resembling("probe-a", {"probe-b": "probe-b"}) == []


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("Marsa", ["marsa"]),
        ("masra", ["marsa"]),
        ("Azraq Freight", ["marsa"]),
        ("societe brevanne", ["brevanne"]),
        ("Brév", ["brevanne"]),
        ("Team 010", ["team-10"]),
        ("team-1", []),
        ("team-1.0", []),
        ("qanat", []),
        ("--", []),
    ],
)
def test_a_name_resembles_what_it_misspells_or_shortens(typed, meant):
    assert ids_resembling(typed, NAMES) == meant


def test_a_display_name_is_matched_whatever_its_unicode_form_and_spacing():
    assert ids_named(" Socie\u0301te\u0301  Brévanne", NAMES) == ["brevanne"]
    assert ids_named("société brévanne", NAMES) == []
