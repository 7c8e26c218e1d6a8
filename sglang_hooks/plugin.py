"""The entry point that SGLang calls in each of its processes."""

import os

TESTED_VERSIONS = ("1.0.1",)


def load() -> None:
    """Does nothing, and imports nothing, until an engine name or key file is set."""
    if not any(os.environ.get(f"CACHELEDGER_{name}", "").strip() for name in ("ENGINE", "ENGINE_KEYS")):
        return

    from ledger.core.errors import BadInput
    from sglang_hooks import hooking
    from sglang_hooks.faults import shout
    from sglang_hooks.front.hooks import Front
    from sglang_hooks.scheduler.hooks import Back
    from sglang_hooks.settings import read_settings

    try:
        settings = read_settings()
    except BadInput as error:
        # SGLang logs an Exception and serves on, unrecorded. An operator who asked for a ledger must know.
        shout(str(error))
        raise SystemExit(2) from None

    def problems() -> list[str]:
        """Every process applies every hook, so a scheduler can answer for the HTTP process too."""
        return [
            *_version_problems(),
            *(f"the hook on {name} did not take" for name in hooking.not_applied(hooks)),
        ]

    def announce() -> None:
        if found := problems():
            shout(*found, "The ledger's record of this engine may be incomplete.")

    hooks = [*Front(settings).hooks(), *Back(problems).hooks()]
    hooking.register(hooks)
    hooking.after_applying(announce)


def _version_problems() -> list[str]:
    import sglang

    problems = []
    if sglang.__version__ not in TESTED_VERSIONS:
        problems.append(f"SGLang {sglang.__version__} is untested; tested: {', '.join(TESTED_VERSIONS)}")
    if os.environ.get("SGLANG_RUST_SERVER", "").lower() in ("1", "true", "yes", "y"):
        problems.append(
            "SGLANG_RUST_SERVER bypasses the hooks that read contexts: every request is unlabelled"
        )
    return problems
