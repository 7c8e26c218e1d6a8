"""The command that checks an installation."""

import typer

from cacheledger_app.cli.options import HomeOption, JsonOption, print_json, resolve_home
from cacheledger_app.cli.terminal import escape_unprintable


def doctor(home: HomeOption = None, as_json: JsonOption = False) -> None:
    """Check this installation from end to end, and say how to fix each problem. Exits 1 on a fault.

    On every host: free disk space, the key files and their permissions, and events that have waited in the
    spool for over a minute.

    With Kafka: the login and certificate, and the topic's leaders, compaction, size limit, timestamps and
    retention.

    On a ledger's host: the database, signing key and policy; that each log extends its last checkpoint
    (only `verify` reads every entry); that the journal has every erasure, and none was undone; a consumer's
    heartbeat from the last 15 s; silent replicas, start-up warnings and clock skew; the last day's lost
    events and unlabelled requests; dead letters; and alerts.toml and failed deliveries.

    Where an engine is named: the version of SGLang or vLLM, whichever is installed; the plugin's entry point;
    SGLANG_PLUGINS, or VLLM_PLUGINS and VLLM_USE_RUST_FRONTEND; the engine's settings; and that its keys
    verify the controls.

    The checks' names are home, keys, spool, kafka, topic, database, signing, logs, policy, journal, consumer,
    engines, clocks, coverage, alerts, sglang, vllm, plugin and controls. Each is ok, a warning or a fault.

    It creates no key, topic or home, and adds no entry to the logs. It does bring the schema and this
    host's projections up to date.
    """
    import logging

    from cacheledger_app.doctor.runner import run_checks

    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    results = []
    for each in run_checks(resolve_home(home)):
        results.append(each)
        if not as_json:
            typer.echo(f"{each.status:8} {each.check:9} {escape_unprintable(each.found)}")
            if each.mend:
                typer.echo(f"{'':18} -> {escape_unprintable(each.mend)}")
    faults, warnings = (sum(each.status == status for each in results) for status in ("fault", "warning"))
    if as_json:
        print_json({"healthy": not faults, "checks": [each._asdict() for each in results]})
    else:
        typer.echo(f"\nFaults: {faults}. Warnings: {warnings}.")
    raise typer.Exit(1 if faults else 0)
