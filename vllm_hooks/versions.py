"""The versions of vLLM that the tests run. Any other must pass the self-check."""

TESTED_VERSIONS = ("0.35.0",)
