import argparse
import base64
import inspect
import json
import random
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


ARN = "arn:aws:secretsmanager:eu-west-1:123456789012:secret:db01-a1B2c3"


@pytest.mark.parametrize(
    "value",
    [
        "projects/p1/secrets/db01",
        "projects/123456789012/secrets/DbPassword01/versions/3",
        "//secretmanager.googleapis.com/projects/p1/secrets/db01",
        ARN,
        "arn:aws:ssm:eu-west-1:123456789012:parameter/db01",
        "{{resolve:secretsmanager:MySecret:SecretString01:password}}",
        "https://bank01.vault.azure.net/secrets/db01/" + "0123abcd" * 4 + "?api-version=7.4",
        "/subscriptions/0123abcd-0123-4567-89ab-0123456789ab/resourceGroups/rg1/vaults/kv1",
        "https://example.com:8200/v1/kv/db01",
        "vault:secret/data/db01#password",
        "ref+vault://kv/db01#/password",
        "op://Production/db01/password",
        "prod/db01",
        "/run/secrets/db01_password",
        "~/.ssh/id_ed25519",
        "./db01.txt",
        "server01.pem",
        "os.environ/AZURE_KEY_2",
        "env:DB01_PASSWORD",
        "DB01_ADMIN_PASSWORD",
        "%DB01_PASSWORD%",
        "db01-credentials",
        "your-api-key-123",
        "sk-****1234",
    ],
)
@pytest.mark.parametrize("form", ['{{"secret": "{}"}}', "password={}", '{{"SecretId": "{}"}}'])
def test_a_reference_to_a_secret_is_not_a_credential(value, form):
    assert find_credentials(form.format(value)) == []


@pytest.mark.parametrize(
    "value",
    [
        "summer/2024",
        "admin:hunter22",
        "my-secret-123",
        "yourself2024",
        "a1b2/c3D4e5/f6G7",
        "https://example.com/hooks/" + "0123abcd" * 4,
        "https://example.com/secrets/db01?password=hunter22",
        f"projects/p1/secrets/{fake(12)}",
        f'{ARN}", "password": "{fake(10)}',
    ],
)
def test_a_secret_that_resembles_a_reference_is_still_a_credential(value):
    assert find_credentials(f'{{"secret": "{value}"}}')


def test_generated_secrets_with_slashes_are_still_credentials():
    rng = random.Random(1)
    values = (base64.b64encode(rng.randbytes(rng.choice([12, 18, 30]))).decode() for _ in range(20_000))
    with_slashes = [each for each in values if "/" in each and any(map(str.isdigit, each))]
    assert len(with_slashes) > 5000
    assert [each for each in with_slashes if not find_credentials(f"secret={each}")] == []
