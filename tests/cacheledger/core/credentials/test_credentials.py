import argparse
import inspect
import json
import urllib.request

import jwt
import pytest

from cacheledger.core.credentials import find_credentials


def fake(length):
    return ("Fake0" * length)[:length]


FAKES = [
    ("aws", "AKIA" + fake(16).upper()),
    ("azure_storage_key", "AccountKey=" + fake(88)),
    ("github_token", "ghp_" + fake(36)),
    ("github_token", "github_pat_" + fake(82)),
    ("gitlab_token", "glpat-" + fake(20)),
    ("slack", "xoxb-" + "1-2-" + fake(24)),
    ("stripe", "sk_live_" + fake(24)),
    ("openai", "sk-proj-" + fake(120)),
    ("anthropic", "sk-ant-api03-" + fake(93)),
    ("hugging_face", "hf_" + fake(34)),
    ("google", "AIza" + fake(35)),
    ("ibm_cloud_iam", "ibm_key = " + fake(44)),
    ("private_key", "BEGIN RSA " + "PRIVATE KEY"),
    ("basic_auth", f"://app:{fake(12)}@"),
    ("jwt", jwt.encode({"sub": "nobody"}, fake(32))),
    ("bearer", "Bearer " + fake(30)),
    ("keyword", "PASSWORD=" + fake(10)),
    ("keyword", json.dumps(json.dumps({"api_key": fake(10)}))[4:]),
]


@pytest.mark.parametrize(("rule", "credential"), FAKES, ids=[rule for rule, _ in FAKES])
@pytest.mark.parametrize("before", ["", "مرحبا 🙂 \ud800 é "], ids=["alone", "after other scripts"])
def test_a_credential_is_found_where_it_starts(rule, credential, before):
    starts = {found.start for found in find_credentials(before + credential) if found.rule == rule}

    assert starts and starts <= {len(before) - 1, len(before)}


def test_every_credential_is_found_however_late():
    key = "ghp_" + fake(36)
    text = f"{key} {'word ' * 200_000}{key}"

    assert [text[start:end] for start, end, _ in find_credentials(text)] == [key, key]


@pytest.mark.parametrize(
    "text",
    [
        "I forgot my password: please reset it. The secret is patience.",
        "postgres://user:password@db or postgres://user:${PASSWORD}@db",
        "password = sha256sum(text); api_key = settings.key_v2; secret = '<your-key-1>'",
        "Authorization: Bearer YOUR_ACCESS_TOKEN_GOES_HERE",
        "APPLICATION APACHELICENSE 8.8.8.8 eyJnot.json",
        "commit " + "0123abcd" * 5,
        inspect.getsource(argparse),
        inspect.getsource(urllib.request),
    ],
    ids=lambda text: text[:20],
)
def test_prose_code_and_placeholders_are_not_credentials(text):
    assert [text[start:end] for start, end, _ in find_credentials(text)] == []
