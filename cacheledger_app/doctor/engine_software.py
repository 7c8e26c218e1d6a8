"""Checks that whichever of SGLang and vLLM is installed will load the plugin, without importing either."""

import os
from collections.abc import Iterator, Sequence
from importlib import metadata

from cacheledger_app.doctor.results import CheckResult
from sglang_hooks import versions as sglang_versions
from vllm_hooks import versions as vllm_versions

_PLUGIN = "cacheledger"


def check_software(enforcing: bool) -> Iterator[CheckResult]:
    sglang, vllm = _installed_version("sglang"), _installed_version("vllm")
    if sglang:
        yield from _check_sglang(sglang)
    if vllm:
        yield from _check_vllm(vllm, enforcing)
    if not (sglang or vllm):
        found = "Neither SGLang nor vLLM is installed in this environment."
        advice = "Install cacheledger in the engine's environment, and run this there."
        yield CheckResult("sglang", "fault", found, advice)


def _check_sglang(version: str) -> Iterator[CheckResult]:
    yield from _check_package("sglang", version, sglang_versions.TESTED_VERSIONS, "sglang.srt.plugins")
    chosen = os.environ.get("SGLANG_PLUGINS", "")
    if chosen and _PLUGIN not in [name.strip() for name in chosen.split(",")]:
        found = "SGLANG_PLUGINS leaves the plugin out, so nothing is recorded or enforced."
        yield CheckResult("sglang", "fault", found, "Add cacheledger to it.")


def _check_vllm(version: str, enforcing: bool) -> Iterator[CheckResult]:
    yield from _check_package("vllm", version, vllm_versions.TESTED_VERSIONS, "vllm.general_plugins")
    # Unlike SGLang, vLLM loads no plugin if the list is empty, and does not trim the names.
    if _PLUGIN not in os.environ.get("VLLM_PLUGINS", _PLUGIN).split(","):
        found = "VLLM_PLUGINS leaves the plugin out, so nothing is recorded or enforced."
        yield CheckResult("vllm", "fault", found, "Add cacheledger to it, with no space after a comma.")
    if os.environ.get("VLLM_USE_RUST_FRONTEND", "0").strip() != "0":
        found = "VLLM_USE_RUST_FRONTEND replaces the HTTP server in which the plugin identifies callers."
        yield CheckResult("vllm", "fault" if enforcing else "warning", found, "Unset it.")


def _check_package(name: str, version: str, tested: Sequence[str], group: str) -> Iterator[CheckResult]:
    if version.partition("+")[0] in tested:  # A suffix such as +cpu names the build.
        yield CheckResult(name, "ok", f"Version {version} is installed.")
    else:
        advice = f"The plugin's self-check decides at start-up. Tested: {', '.join(tested)}."
        yield CheckResult(name, "warning", f"Version {version} is untested.", advice)
    if _PLUGIN not in metadata.entry_points(group=group).names:
        yield CheckResult(name, "fault", "The plugin is not registered.", "Install cacheledger with pip.")


def _installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
