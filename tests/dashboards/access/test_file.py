"""The access file: whom it grants what, and what it says when it is wrong."""

import re
from pathlib import Path

import pytest

from cacheledger.core.errors import BadInput
from dashboards import server
from dashboards.access import live_grants
from dashboards.access.file import read_access
from ledger.access import EVERYONE, Viewer
from tests.support.clock import FakeClock

SECRET = "s3cret" * 6
MANUAL = (Path(__file__).parents[3] / "docs/operations.md").read_text()
EXAMPLE = re.search(r"```toml.*?\n(.*?)```", MANUAL, re.S)[1]
NOW_S = 1_800_000_000


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.setenv("CACHELEDGER_CLIENT_SECRET", SECRET)
    monkeypatch.setenv("CACHELEDGER_COOKIE_SECRET", SECRET)
    monkeypatch.setattr(live_grants, "_chosen", None)

    def write(text=EXAMPLE):
        (tmp_path / "access.toml").write_text(text, encoding="utf-8-sig")
        return tmp_path / "access.toml"

    return write


def claims(**more):
    verified = {"email": "Controller@Example.com", "email_verified": True}
    return {"is_logged_in": True, "sub": "u1", "iat": NOW_S, **verified, **more}


def user(path, age_s=0, **more):
    return read_access(path).principal(claims(**more), (NOW_S + age_s) * 1000)


def test_each_right_keeps_its_own_entities(written):
    both = user(written(), groups=["group-compliance"])
    assert both.with_any("finance") == Viewer(frozenset({"marsa", "qanat"}))
    assert (
        both.with_any("compliance"),
        both.with_all("compliance", "operate"),
        both.with_any("engineering"),
    ) == (EVERYONE, EVERYONE, None)
    assert user(written(), groups="group-compliance") == both
    assert user(written(), groups="group-compliance-interns").with_any("operate") is None


def test_erasing_takes_compliance_and_operate_for_the_same_entity(written):
    def erases(compliance, operate):
        grant = '[[grants]]\ngroups = "g"\nrights = "{}"\nentities = {}\n'.format
        text = EXAMPLE + grant("Compliance", compliance) + grant("operate", operate)
        return user(written(text), groups=["g"]).with_all("compliance", "operate")

    assert erases('["a", "b"]', '"b"') == erases('"All"', '"b"') == Viewer(frozenset("b"))
    assert erases('"a"', '"b"') is None


@pytest.mark.parametrize("verified", [False, "false", None])
def test_an_unverified_address_matches_nothing_and_is_not_the_author(written, verified):
    someone = user(written(), email_verified=verified)
    assert (someone.author, someone.rights) == ("u1", {})


def test_a_sign_in_lapses_long_before_streamlits_cookie(written):
    assert user(written(), age_s=12 * 3600).rights
    assert user(written(), age_s=12 * 3600 + 1) is None
    assert user(written(), is_logged_in=False) is None


def test_nobody_has_access_while_the_file_is_broken_or_gone(written):
    clock = FakeClock(NOW_S * 1000)
    live_grants.configure(path := written(), read_access(path).login)
    assert live_grants.granted_to(claims(), clock).rights
    written(EXAMPLE + "[[")
    assert not live_grants.granted_to(claims(), clock).rights
    path.unlink()
    assert not live_grants.granted_to(claims(), clock).rights
    written()
    assert live_grants.granted_to(claims(), clock).rights


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[login]", "[auth]", "'auth' is not known"),
        ('client_id = "cacheledger"', "", "it needs `client_id`"),
        ("https://ledger", "http://ledger", "url must begin with https://"),
        ("https://id", "id", "issuer must be like"),
        ('"finance"', '"admin"', "grant 2: rights must list"),
        ('entities = "all"', "", 'grant 1: write entities = "all"'),
        ('entities = "all"', 'entities = ["*"]', 'grant 1: write entities = "all"'),
        ("users =", "user =", "grant 2: there is no key `user`"),
        ('groups = ["group-compliance"]', "", "grant 1: name its users or groups"),
        ('"qanat"]', '"qanat"', "access.toml: "),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(written, old, new, message):
    with pytest.raises(BadInput) as refused:
        read_access(written(EXAMPLE.replace(old, new)))
    assert message in str(refused.value) and SECRET not in str(refused.value)


@pytest.mark.parametrize(
    ("secret", "message"), [("", "set CACHELEDGER_COOKIE_SECRET"), ("short", "32 random")]
)
def test_the_cookie_secret_must_be_given_and_long(written, monkeypatch, secret, message):
    monkeypatch.setenv("CACHELEDGER_COOKIE_SECRET", secret)
    with pytest.raises(BadInput, match=message):
        read_access(written())


def test_with_a_login_any_address_is_allowed_and_a_missing_file_is_refused(written, home, monkeypatch):
    def listen(host, port):
        raise InterruptedError(host)

    monkeypatch.setattr(server, "listen", listen)
    with pytest.raises(InterruptedError, match=r"0\.0\.0\.0"):
        server.run(home, "0.0.0.0", 1, print, written())
    with pytest.raises(BadInput, match="No such file"):
        server.run(home, "127.0.0.1", 1, print, home.folder / "missing.toml")
