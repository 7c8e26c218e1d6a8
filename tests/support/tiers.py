"""Tiers: tests that need something beyond Python. A missing one is skipped and named, never silent."""

import os
import re

import pytest

# A test that uses one of these fixtures, directly or not, gets the tier's mark.
FIXTURE_TIERS = {
    "aws": "aws",
    "focus_validator": "focus",
    "gateways": "gateways",
    "kafka": "kafka",
    "managed_kafka": "kafka",
    "three_brokers": "kafka",
    "oidc": "oidc",
    "pgbouncer": "pgbouncer",
    "postgres": "postgres",
    "browser": "browser",
    "sglang": "sglang",
    "sglang_python": "sglang",
    "vllm": "vllm",
    "vllm_python": "vllm",
    "go": "go",
    "promtool": "promtool",
    "compose": "compose",
    "pythons": "pythons",
    "seaweedfs": "seaweedfs",
    "trino": "trino",
}


def require(name, present, how_to_get):
    """Return if the tier is present. Otherwise skip, or fail under CACHELEDGER_REQUIRE_TIERS=1."""
    if present:
        return
    message = f"the {name} tier is missing: {how_to_get}"
    if os.environ.get("CACHELEDGER_REQUIRE_TIERS") == "1":
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def missing(skipped_reports):
    """How to get each tier that these tests were skipped for, in whichever worker they ran."""
    found = (re.search(r"the (\S+) tier is missing: (.*)", each.longrepr[2]) for each in skipped_reports)
    return dict(each.groups() for each in found if each)
