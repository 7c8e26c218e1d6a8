"""Commands that switch reuse off and on, purge, and show what the engines have answered."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from cacheledger_app.cli.options import (
    AuthorOption,
    DocumentOption,
    HomeOption,
    JsonOption,
    PageOption,
    PageSizeOption,
    PersonOption,
    ReasonOption,
    author_or_login,
    open_ledger,
    print_json,
)
from cacheledger_app.cli.reporting import parse_page
from ledger.access import EVERYONE

if TYPE_CHECKING:
    from cacheledger.core.controls import ControlTarget
    from ledger.ledger import Ledger
    from ledger.reports.model import Report

switch_app = typer.Typer(help="Switch reuse off, and on again.", no_args_is_help=True)

Engine = Annotated[str | None, typer.Option("--engine", help="Only on this engine.")]
Model = Annotated[str | None, typer.Option("--model", help="Only for this model.")]
Entity = Annotated[str | None, typer.Option("--entity", help="This entity's segments and requests.")]
Project = Annotated[str | None, typer.Option("--project", help="A project of the entity.")]
Type = Annotated[str | None, typer.Option("--type", help="A type of segment, such as tool_output.")]
Conversation = Annotated[str | None, typer.Option("--conversation", help="A conversation of the entity.")]
Wait = Annotated[
    int | None,
    typer.Option(
        "--wait", min=0, metavar="SECONDS", help="Wait this long for every engine; exit 1 unless all do it."
    ),
]
_LOOK_EVERY_S = 0.25
_ESTIMATE_S = 1.0


@switch_app.command()
def off(
    reason: Annotated[str, typer.Option("--reason", help="Why. Required, except for a dry run.")] = "",
    everything: Annotated[bool, typer.Option("--all", help="Everything, on every engine.")] = False,
    engine: Engine = None,
    model: Model = None,
    entity: Entity = None,
    project: Project = None,
    type: Type = None,
    person: PersonOption = None,
    conversation: Conversation = None,
    document: DocumentOption = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate what it will cost.")] = False,
    author: AuthorOption = None,
    wait: Wait = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Stop reusing and storing the segments that match all that is given, and whatever follows them."""
    from cacheledger_app.cli.output import print_report
    from ledger.services.transaction import admin_transaction, validate_reason

    named = (engine, model, entity, project, type, person, conversation, document)
    if everything == any(each is not None for each in named):
        raise BadInput("say what to switch off, such as --entity ID, or else give --all")
    with open_ledger(home) as ledger:
        target = _target(ledger, *named)
        if dry_run:
            print_report(_estimate(ledger, target), as_json=as_json)
            return
        validate_reason(reason)
        with _saying_the_cost(ledger, target):
            with admin_transaction(ledger, author_or_login(author)) as desk:
                entry = desk.switch_off(target, reason)
            publish_if_able(ledger)
        _show(ledger, entry, wait, as_json)


@switch_app.command()
def on(
    switch: Annotated[int, typer.Argument(help="Its id, as `cacheledger controls` shows.")],
    reason: ReasonOption,
    author: AuthorOption = None,
    wait: Wait = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """End a switch, so that reuse resumes."""
    from ledger.services.transaction import admin_transaction

    with open_ledger(home) as ledger:
        with admin_transaction(ledger, author_or_login(author)) as desk:
            entry = desk.switch_on(switch, reason)
        _follow(ledger, entry, wait, as_json)


def purge(
    reason: ReasonOption,
    engine: Engine = None,
    model: Model = None,
    entity: Entity = None,
    project: Project = None,
    type: Type = None,
    person: PersonOption = None,
    conversation: Conversation = None,
    document: DocumentOption = None,
    abandon: Annotated[
        int | None, typer.Option(metavar="ID", help="Give up on an open purge whose engine is gone for good.")
    ] = None,
    author: AuthorOption = None,
    wait: Wait = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Make the cached state that matches unreachable at once, and then evict it."""
    from ledger.services.transaction import admin_transaction

    named = (engine, model, entity, project, type, person, conversation, document)
    if abandon is not None and any(each is not None for each in named):
        raise BadInput("--abandon takes a purge's id, and nothing to purge")
    with open_ledger(home) as ledger:
        target = _target(ledger, *named)
        with admin_transaction(ledger, author_or_login(author)) as desk:
            if abandon is not None:
                desk.close_purge(abandon, reason, abandoned=True)
            entry = desk.purge(target, reason) if abandon is None else abandon
        _follow(ledger, entry, wait, as_json)


def flush(
    reason: ReasonOption,
    everything: Annotated[bool, typer.Option("--all", help="Every engine.")] = False,
    engine: Engine = None,
    author: AuthorOption = None,
    wait: Wait = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Empty an engine's whole cache."""
    from ledger.services.transaction import admin_transaction

    if everything == (engine is not None):
        raise BadInput("give either --engine NAME or --all")
    with open_ledger(home) as ledger:
        target = _target(ledger, engine)
        with admin_transaction(ledger, author_or_login(author)) as desk:
            entry = desk.flush(target.engine, reason)
        _follow(ledger, entry, wait, as_json)


def revalidate(
    reason: ReasonOption,
    entity: Annotated[str, typer.Option("--entity", help="Whose person or document it is.")],
    person: PersonOption = None,
    document: DocumentOption = None,
    consent: Annotated[bool, typer.Option("--consent", help="The person has consented again.")] = False,
    author: AuthorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Record that personal data may go on being reused. Its exposure limits count afresh."""
    from ledger.services.transaction import admin_transaction

    with open_ledger(home) as ledger:
        target = _target(ledger, entity=entity, person=person, document=document)
        with admin_transaction(ledger, author_or_login(author)) as desk:
            done = desk.revalidate(target, "consent" if consent else "revalidation", reason)
        publish_if_able(ledger)
    if as_json:
        print_json(done._asdict())
        return
    typer.echo(f"Recorded as act {done.entry}.")
    for switch in done.switched_on:
        typer.echo(f"Switch {switch} is on again.")
    for switch in done.still_off:
        typer.echo(f"Switch {switch} stays off: its limit needs consent. See --consent.")


def controls(
    control: Annotated[int | None, typer.Argument(help="Show each replica's answer to this one.")] = None,
    wait: Wait = None,
    page: PageOption = 1,
    page_size: PageSizeOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """List the switches that are off and the purges, or show one with its receipt."""
    from cacheledger_app.cli.output import print_report
    from ledger.analytics.reader import LedgerReader
    from ledger.reports import controls as reports

    if control is None and wait is not None:
        raise BadInput("--wait needs the id of a switch or purge")
    with open_ledger(home) as ledger:
        if control is not None:
            _show(ledger, control, wait, as_json)
            return
        with LedgerReader(ledger, EVERYONE) as reader:
            print_report(reports.controls(reader, parse_page(page, page_size)), as_json=as_json)


def publish_if_able(ledger: "Ledger") -> None:
    """The act is recorded already, so a failure here only delays it."""
    from ledger.services.controls.publisher import can_publish, publish_controls

    if can_publish(ledger):
        try:
            publish_controls(ledger)
        except (Unavailable, BadInput) as error:
            typer.echo(f"cacheledger: recorded, and left for a consumer to publish: {error}", err=True)


def _estimate(ledger: "Ledger", target: "ControlTarget") -> "Report":
    from ledger.analytics.reader import LedgerReader
    from ledger.reports.finance.pause_cost import pause_cost_report

    with LedgerReader(ledger, EVERYONE, wait=False) as reader:
        return pause_cost_report(reader, target)


@contextmanager
def _saying_the_cost(ledger: "Ledger", target: "ControlTarget") -> Iterator[None]:
    """Says it first, unless it is slow: an estimate never stops a kill switch, or holds it up for long."""
    import threading

    from cacheledger_app.cli.output import print_lines

    def tell() -> None:
        try:
            print_lines(*_estimate(ledger, target).notes, err=True)
        except Exception as error:
            print_lines(f"cacheledger: the cost of reuse off could not be estimated: {error}", err=True)

    (thread := threading.Thread(target=tell)).start()
    thread.join(_ESTIMATE_S)
    try:
        yield
    finally:
        thread.join()


def _target(ledger: "Ledger", *ids: str | None, **named: str | None) -> "ControlTarget":
    from ledger.services.controls.targets import TargetSelection, resolve_target

    return resolve_target(ledger, TargetSelection(*ids, **named))


def _follow(ledger: "Ledger", entry: int, wait: int | None, as_json: bool) -> None:
    publish_if_able(ledger)
    _show(ledger, entry, wait, as_json)


def _show(ledger: "Ledger", entry: int, wait: int | None, as_json: bool) -> None:
    from cacheledger_app.cli.output import print_report
    from ledger.analytics.reader import LedgerReader
    from ledger.reports.controls import control
    from ledger.services.controls.acknowledgements import WAITING_STATES

    deadline = time.monotonic() + (wait or 0)
    while True:
        with LedgerReader(ledger, EVERYONE, wait=False) as reader:
            report = control(reader, entry)
        if report.value("state") not in WAITING_STATES or time.monotonic() >= deadline:
            break
        time.sleep(_LOOK_EVERY_S)
    print_report(report, as_json=as_json)
    if wait is not None and not report.value("done"):
        hint = "; answers arrive through `cacheledger consume`" * (report.value("state") == "pending")
        raise CheckFailed(f"not done on every engine: {report.value('status').lower()}{hint}")
