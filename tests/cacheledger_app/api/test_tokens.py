"""Our tokens and the provider's carry the rights of a sign-in, and no more."""

import shutil
from unittest import mock

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from cacheledger.core.errors import Forbidden, NotFound
from cacheledger.home import Home
from cacheledger_app.api.authentication import Authenticator
from cacheledger_app.api.provider_tokens import ProviderTokens
from dashboards.access.file import read_access
from ledger.access import Principal, Viewer, administrator, person_behind
from ledger.ledger import Ledger
from ledger.services.api_token_actions import ApiTokenIssued
from ledger.services.api_tokens import TokenRequest, issue_token, revoke_token
from tests.support.api import answer_of, api_client, bearer, new_token, problem_of
from tests.support.clock import FakeClock
from tests.support.command import answer, run
from tests.support.events import POLICY, leaves
from tests.support.pages import open_page
from tests.support.servers import wait_until

AUDIENCE = "https://ledger.example/api"
LOGIN = f"""[login]
url = "http://127.0.0.1:8501"
issuer = "http://127.0.0.1:1"
client_id = "cacheledger"
client_secret = "secret"
cookie_secret = "{"c" * 32}"
"""
ALPHA = Viewer(frozenset({"alpha"}))


def grant(rights, entities):
    return f'[[grants]]\ngroups = "ops"\nrights = {rights!r}\nentities = {entities!r}\n'


@pytest.fixture
def ledger(home):
    with Ledger(home, FakeClock()) as opened:
        opened.apply_policy(POLICY, "policy", "ann")
        yield opened


def test_a_token_acts_for_its_issuer_within_its_rights_until_it_is_revoked(ledger, home):
    options = ("--right", "operate", "--entity", "Alpha", "--author", "Ann")
    issued = answer(home, "api-tokens", "issue", "nightly", *options)
    client = api_client(ledger, issued["token"])
    caller = answer_of(client.get("/v1/caller"))
    assert caller == {"author": f"Ann via API token {issued['id']}", "rights": {"operate": ["alpha"]}}
    assert person_behind(caller["author"]) == person_behind("ann")
    answer_of(client.post("/v1/purges", json={"entity": "alpha", "reason": "why"}))
    problem_of(client.post("/v1/flushes", json={"everything": True, "reason": "why"}), 403)
    problem_of(client.post("/v1/reports/spend", json={}), 403)
    another = {"name": "child", "rights": ["operate"], "entities": ["alpha"]}
    assert "another token" in problem_of(client.post("/v1/api-tokens", json=another), 403)["detail"]
    run(home, "api-tokens", "revoke", issued["id"], "--reason", "leaked")
    problem_of(client.get("/v1/caller"), 401)
    [listed] = answer(home, "api-tokens", "list")["tokens"]
    assert (listed["status"], listed["reason"], listed["covers"]) == ("Revoked", "leaked", "Alpha")
    assert issued["token"].encode() not in b"".join(leaves(ledger, "admin"))


def test_a_token_expires(ledger):
    client = api_client(ledger, new_token(ledger))
    ledger.clock.advance(90 * 86_400 - 1)
    answer_of(client.get("/v1/caller"))
    ledger.clock.advance(1)
    problem_of(client.get("/v1/caller"), 401)


def test_nobody_issues_more_than_they_hold_or_revokes_beyond_their_entities(ledger):
    limited = Principal("bo", {"operate": Viewer(frozenset({"alpha", "beta"})), "finance": ALPHA})
    for rights, entities in ((("compliance",), ("alpha",)), (("finance",), ("beta",)), (("operate",), None)):
        with pytest.raises(Forbidden):
            issue_token(ledger, limited, TokenRequest("t", rights, entities))
    with pytest.raises(Forbidden):
        issue_token(ledger, Principal("cy", {"finance": ALPHA}), TokenRequest("t", ("finance",), ("alpha",)))
    assert ledger.admin_actions(ApiTokenIssued) == []
    assert issue_token(ledger, limited, TokenRequest("t", ("finance",), ("alpha",)))
    wider = issue_token(ledger, administrator("ann"), TokenRequest("t", ("finance",), ("alpha", "gamma")))
    with pytest.raises(NotFound):
        revoke_token(ledger, limited, wider.entry, "why")


def test_a_token_loses_what_its_signed_in_issuer_loses(ledger, tmp_path):
    (access := tmp_path / "access.toml").write_text(LOGIN + grant(["operate", "finance"], "all"))
    now = ledger.clock.now_ms()
    claims = {"is_logged_in": True, "sub": "bo", "iat": now / 1000, "groups": ["ops", "chess"]}
    request = TokenRequest("t", ("finance", "operate"), ("alpha", "beta"))
    token = issue_token(ledger, read_access(access).principal(claims, now), request).secret
    client = api_client(ledger, token, authenticator=Authenticator(ledger, access, require_token=False))
    for grants, rights in (
        (grant(["operate", "finance"], "all"), {"finance": ["alpha", "beta"], "operate": ["alpha", "beta"]}),
        (grant(["finance", "compliance"], ["beta", "gamma"]), {"finance": ["beta"]}),
        (grant(["finance"], ["gamma"]), {}),
        ("damaged", {}),
    ):
        access.write_text(LOGIN + grants)
        assert answer_of(client.get("/v1/caller"))["rights"] == rights
    assert answer_of(api_client(ledger, token).get("/v1/caller"))["rights"] == {}
    assert b"chess" not in b"".join(leaves(ledger, "admin"))


def test_a_restore_does_not_bring_back_a_revoked_token(home, tmp_path):
    issue = ("api-tokens", "issue", "t", "--right", "finance", "--all-entities")
    kept, revoked = answer(home, *issue), answer(home, *issue)
    run(home, "backup", tmp_path / "backup")
    run(home, "api-tokens", "revoke", revoked["id"], "--reason", "leaked")
    new = Home(tmp_path / "new")
    shutil.copytree(home.folder / "keys", new.folder / "keys")
    run(new, "restore", tmp_path / "backup", "--journal", home.journal)
    with Ledger(new) as restored:
        answer_of(api_client(restored, kept["token"]).get("/v1/caller"))
        problem_of(api_client(restored, revoked["token"]).get("/v1/caller"), 401)


def test_the_providers_jwt_has_the_grants_of_a_sign_in(oidc, ledger, tmp_path):
    accounts = {"bo": {"email": "bo@example.com", "email_verified": True, "groups": ["ops"]}, "cy": {}}
    with oidc(tmp_path, accounts, ["http://127.0.0.1:8501"]) as provider:
        login, grants = provider.login_table("http://127.0.0.1:8501"), grant(["operate"], ["alpha"])
        (access := tmp_path / "access.toml").write_text(login + grants)
        token = provider.access_token("bo", AUDIENCE)
        no_audience = Authenticator(ledger, access, require_token=False)
        problem_of(api_client(ledger, token, authenticator=no_audience).get("/v1/caller"), 401)

        access.write_text(f'{login}api_audience = "{AUDIENCE}"\n{grants}')
        with Ledger(ledger.home) as served:
            authenticator = Authenticator(served, access, require_token=False)
            client = api_client(served, token, authenticator=authenticator)
            problem_of(client.get("/v1/caller"), 503)
            with authenticator.following_provider():
                wait_until(lambda: client.get("/v1/caller").status_code != 503, "the provider's keys")
        caller = answer_of(client.get("/v1/caller"))
        assert caller == {"author": "bo@example.com", "rights": {"operate": ["alpha"]}}
        ungranted = bearer(provider.access_token("cy", AUDIENCE))
        problem_of(client.post("/v1/reports/summary", json={}, headers=ungranted), 403)
        issued = answer_of(
            client.post("/v1/api-tokens", json={"name": "t", "rights": ["operate"], "entities": ["alpha"]})
        )
        assert (
            answer_of(client.get("/v1/caller", headers=bearer(issued["secret"])))["rights"]
            == caller["rights"]
        )

        whole = jwt.decode_complete(token, options={"verify_signature": False})
        other_key, key_id = rsa.generate_private_key(65537, 2048), {"kid": whole["header"]["kid"]}
        for bad in (
            provider.access_token("bo", "https://another.example/api"),
            jwt.encode(whole["payload"], other_key, "RS256", key_id),
            jwt.encode(whole["payload"], None, "none", key_id),
            token[:40],
        ):
            problem_of(client.get("/v1/caller", headers=bearer(bad)), 401)
        with mock.patch("cacheledger_app.api.provider_tokens.CLOCK_LEEWAY_S", -86_400):
            problem_of(client.get("/v1/caller"), 401)


def test_a_jwt_that_names_nobody_is_no_second_person(ledger, tmp_path):
    """Many providers leave the email address out of an access token, which then has only Ann's `sub`."""
    grants = grant(["compliance", "operate"], "all")
    (access := tmp_path / "access.toml").write_text(f'{LOGIN}api_audience = "{AUDIENCE}"\n{grants}')
    client = api_client(ledger, "jwt", authenticator=Authenticator(ledger, access, require_token=False))
    nameless = {"sub": "u-17", "iat": ledger.clock.now_ms() / 1000, "groups": ["ops"]}
    ann, bo = (nameless | {"email": f"{name}@example.com", "email_verified": True} for name in ("ann", "bo"))
    change = {"text": POLICY.replace("Alpha", "Alef"), "at_once": True, "reason": "why"}

    def post(claims, path, body=None):
        with mock.patch.object(ProviderTokens, "claims", return_value=claims):
            return client.post(f"/v1/{path}", json=body)

    problem_of(post(nameless, "policy/proposals", change), 403)
    problem_of(post(nameless, "api-tokens", {"name": "t", "rights": ["compliance"], "entities": "all"}), 403)
    approve = f"policy/proposals/{answer_of(post(ann, 'policy/proposals', change))['entry']}/approve"
    assert "who you are" in problem_of(post(nameless, approve), 403)["detail"]
    answer_of(post(nameless, "reports/policy-proposals", {}))
    assert answer_of(post(bo, approve))["version"] == 2


def test_the_page_issues_and_revokes_a_token_on_an_empty_ledger(tmp_path):
    with Ledger(Home(tmp_path / "empty")) as ledger:
        page = open_page(ledger, "api-tokens")
        page.fill("Name of the token", "Month-end export")
        page.choose("Rights", "Finance")
        page.press("Review")
        assert "entities" in page.notices[-1]
        page.choose("Covers", "All entities")
        page.press("Review")
        assert ledger.admin_actions(ApiTokenIssued) == []
        page.press("Issue the token")
        client = api_client(ledger, secret := page.app.code[0].value)
        assert answer_of(client.get("/v1/caller"))["rights"] == {"finance": "all"}
        assert [(row["Status"], row["Issued by"]) for row in page.rows("Tokens")] == [("Active", "ana")]
        page.press("I have copied it")
        assert secret not in page.source
        page.tick("Revoke")
        page.choose("Token", "Month-end export")
        page.fill("Reason", "No longer used")
        page.press("Review")
        page.press("Revoke the token")
        problem_of(client.get("/v1/caller"), 401)
        officer = open_page(ledger, "api-tokens", Principal("cy", {"compliance": Viewer(None)}))
        assert officer.rows("Tokens")[0]["Status"] == "Revoked" and "Review" not in officer.buttons
