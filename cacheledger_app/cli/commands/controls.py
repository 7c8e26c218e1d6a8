"""Commands that pause and resume reuse, purge, and show what the engines have acknowledged."""

import threading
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
    PersonOption,
    ReasonOption,
    author_or_login,
    open_ledger,
    print_json,
)
from cacheledger_app.cli.report_commands import ReportInvocation, report_command
from ledger.access import EVERYONE, Principal, administrator

if TYPE_CHECKING:
    from cacheledger.core.controls import ControlTarget
    from ledger.ledger import Ledger
    from ledger.reports.model import Report
    from ledger.services.controls.resolver import ResolvedTarget
    from ledger.services.review import TargetReview

switch_app = typer.Typer(help="Pause reuse (off), and resume it (on).", no_args_is_help=True)

_EngineOption = Annotated[
    str | None, typer.Option("--engine", help="Only on the engine with this name. By default, on all.")
]
_ModelOption = Annotated[
    str | None, typer.Option("--model", help="Only for this model, spelled as its engine reports it.")
]
_EntityOption = Annotated[
    str | None, typer.Option("--entity", help="Only the segments that this entity owns or requests.")
]
_ProjectOption = Annotated[str | None, typer.Option("--project", help="Only this project. Needs --entity.")]
_TypeOption = Annotated[
    str | None, typer.Option("--type", help="Only this type of segment, such as document or tool_output.")
]
_ConversationOption = Annotated[
    str | None,
    typer.Option("--conversation", help="The id of a conversation, as applications send it. Needs --entity."),
]
WaitOption = Annotated[
    int | None,
    typer.Option(
        "--wait",
        min=0,
        metavar="SECONDS",
        help="Wait up to this long for every engine to carry it out, and exit 1 if any has not. "
        "By default, the command does not wait.",
    ),
]
ExactOption = Annotated[
    bool,
    typer.Option(
        "--exact", help="The ids are meant as typed: go on even if an unseen one resembles a known one."
    ),
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Show what this would touch, and change nothing.")
]
_ESTIMATE_WAIT_S = 1.0


@switch_app.command()
def off(
    reason: Annotated[
        str, typer.Option("--reason", help="Why reuse is paused. Required, except with --dry-run.")
    ] = "",
    everything: Annotated[bool, typer.Option("--all", help="Pause all reuse, on every engine.")] = False,
    engine: _EngineOption = None,
    model: _ModelOption = None,
    entity: _EntityOption = None,
    project: _ProjectOption = None,
    type: _TypeOption = None,
    person: PersonOption = None,
    conversation: _ConversationOption = None,
    document: DocumentOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what it would touch and cost, and change nothing.")
    ] = False,
    exact: ExactOption = False,
    author: AuthorOption = None,
    wait: WaitOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Pause reuse and storage of the segments that match every option given, and of all that follow."""
    from cacheledger_app.cli.output import print_lines, print_report
    from ledger.services.controls.switches import check_pause, pause_reuse
    from ledger.services.controls.targets import TargetSelection
    from ledger.services.review import review_target
    from ledger.services.transaction import validate_reason

    selection = TargetSelection(
        engine=engine,
        model=model,
        entity=entity,
        project=project,
        type=type,
        person=person,
        conversation=conversation,
        document=document,
    )
    principal = administrator(author_or_login(author))
    _require_target_or_all(selection != TargetSelection(), everything)
    with open_ledger(home) as ledger:
        resolved = check_pause(ledger, principal, selection, everything=everything, exact=exact)
        if dry_run:
            print_lines(*_review_lines(review_target(ledger, principal, resolved)), err=as_json)
            print_report(_estimate_cost(ledger, principal, resolved.target), as_json=as_json)
            return
        validate_reason(reason)  # No estimate is printed for a pause that will be refused.
        with _printing_cost_estimate(ledger, principal, resolved):
            result = pause_reuse(ledger, principal, selection, reason, everything=everything, exact=exact)
        warn_if_unpublished(result.publish_error)
        print_control(ledger, principal, result.entry, wait, as_json)


@switch_app.command()
def on(
    switch: Annotated[int, typer.Argument(help="The pause's id, from `cacheledger controls`.")],
    reason: ReasonOption,
    author: AuthorOption = None,
    wait: WaitOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Resume reuse, by ending a pause."""
    from ledger.services.controls.switches import resume_reuse

    principal = administrator(author_or_login(author))
    with open_ledger(home) as ledger:
        result = resume_reuse(ledger, principal, switch, reason)
        warn_if_unpublished(result.publish_error)
        print_control(ledger, principal, result.entry, wait, as_json)


def purge(
    reason: ReasonOption,
    engine: _EngineOption = None,
    model: _ModelOption = None,
    entity: _EntityOption = None,
    project: _ProjectOption = None,
    type: _TypeOption = None,
    person: PersonOption = None,
    conversation: _ConversationOption = None,
    document: DocumentOption = None,
    abandon: Annotated[
        int | None,
        typer.Option(
            metavar="ID", help="Close this open purge without waiting for an engine that will never report."
        ),
    ] = None,
    dry_run: DryRunOption = False,
    exact: ExactOption = False,
    author: AuthorOption = None,
    wait: WaitOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Make the cached state that matches every option given unreachable at once, and then evict it."""
    from ledger.services.controls.purges import abandon_purge, check_purge, purge_cache
    from ledger.services.controls.targets import TargetSelection

    selection = TargetSelection(
        engine=engine,
        model=model,
        entity=entity,
        project=project,
        type=type,
        person=person,
        conversation=conversation,
        document=document,
    )
    principal = administrator(author_or_login(author))
    if abandon is not None and (dry_run or selection != TargetSelection()):
        raise BadInput("--abandon takes a purge's id, and neither a target nor --dry-run")
    with open_ledger(home) as ledger:
        if abandon is None:
            resolved = check_purge(ledger, principal, selection, exact=exact)
            if dry_run:
                print_review(ledger, principal, resolved, as_json)
                return
            print_warnings(ledger, principal, resolved)
            result = purge_cache(ledger, principal, selection, reason, exact=exact)
        else:
            result = abandon_purge(ledger, principal, abandon, reason)
        warn_if_unpublished(result.publish_error)
        print_control(ledger, principal, result.entry, wait, as_json)


def flush(
    reason: ReasonOption,
    everything: Annotated[
        bool, typer.Option("--all", help="Flush every engine, instead of the one named by --engine.")
    ] = False,
    engine: _EngineOption = None,
    exact: ExactOption = False,
    author: AuthorOption = None,
    wait: WaitOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Empty the whole cache of one engine, or of every engine."""
    from ledger.services.controls.purges import check_flush, flush_cache

    principal = administrator(author_or_login(author))
    _require_target_or_all(engine is not None, everything)
    with open_ledger(home) as ledger:
        if engine is not None:
            print_warnings(
                ledger, principal, check_flush(ledger, principal, engine, everything=everything, exact=exact)
            )
        result = flush_cache(ledger, principal, engine, reason, everything=everything, exact=exact)
        warn_if_unpublished(result.publish_error)
        print_control(ledger, principal, result.entry, wait, as_json)


def revalidate(
    reason: ReasonOption,
    entity: Annotated[
        str, typer.Option("--entity", help="The entity that the person or document belongs to.")
    ],
    person: PersonOption = None,
    document: DocumentOption = None,
    consent: Annotated[
        bool,
        typer.Option(
            "--consent",
            help='Record that the person has consented again. A limit with action = "consent" needs this.',
        ),
    ] = False,
    exact: ExactOption = False,
    author: AuthorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Record that personal data may go on being reused. Its exposure limits count from zero again."""
    from ledger.services.controls import revalidation

    principal = administrator(author_or_login(author))
    with open_ledger(home) as ledger:
        resolved = revalidation.check_revalidation(
            ledger, principal, entity, person=person, document=document, exact=exact
        )
        print_warnings(ledger, principal, resolved)
        result = revalidation.revalidate(
            ledger, principal, entity, reason, person=person, document=document, consent=consent, exact=exact
        )
    warn_if_unpublished(result.publish_error)
    if as_json:
        print_json(
            {
                "entry": result.entry,
                "switched_on": result.ended_switches,
                "still_off": result.switches_needing_consent,
            }
        )
        return
    typer.echo(f"Recorded as admin entry {result.entry}.")
    for switch in result.ended_switches:
        typer.echo(f"Reuse resumed: pause {switch} has ended.")
    for switch in result.switches_needing_consent:
        typer.echo(f"Reuse stays paused: pause {switch} needs consent. See --consent.")


def _list_or_show(
    invocation: ReportInvocation,
    control: Annotated[
        int | None, typer.Argument(help="Show each replica's progress with this pause or purge.")
    ] = None,
    wait: WaitOption = None,
) -> None:
    if control is not None:
        with open_ledger(invocation.home) as ledger:
            print_control(ledger, invocation.principal, control, wait, invocation.as_json)
    elif wait is not None:
        raise BadInput("--wait needs the id of a pause or purge")
    else:
        invocation.output(invocation.run())


controls = report_command("controls", _list_or_show)


def _require_target_or_all(has_target: bool, everything: bool) -> None:
    """The service checks this too, but cannot name the flag."""
    if has_target == everything:
        choice = "or everything (--all), but not both" if everything else "or else everything (--all)"
        raise BadInput(f"choose what this applies to, {choice}")


def warn_if_unpublished(error: str | None) -> None:
    if error:
        typer.echo(f"cacheledger: recorded, and left for a consumer to publish: {error}", err=True)


def print_review(
    ledger: "Ledger",
    principal: Principal,
    resolved: "ResolvedTarget",
    as_json: bool,
    *,
    erasure: bool = False,
) -> None:
    from cacheledger.core.times import format_instant
    from cacheledger_app.cli.output import print_lines
    from ledger.services.review import review_target

    review = review_target(ledger, principal, resolved, erasure=erasure)
    if not as_json:
        print_lines(*_review_lines(review), "This was a dry run, and changed nothing.")
        return
    requests, tokens, last_seen_ms = review.traffic or (None, None, None)
    last_seen = last_seen_ms and format_instant(last_seen_ms)
    traffic = {"requests": requests, "tokens": tokens, "last_seen": last_seen}
    print_json(traffic | {"holds": review.holds, "warnings": review.warnings})


def print_warnings(ledger: "Ledger", principal: Principal, resolved: "ResolvedTarget") -> None:
    """Says beforehand if nothing matches. Projections that cannot be read never stop the act itself."""
    from cacheledger_app.cli.output import print_lines
    from ledger.services.review import target_warnings

    try:
        warnings = target_warnings(ledger, principal, resolved)
    except (Unavailable, CheckFailed) as error:
        warnings = [f"what this matches could not be checked: {error}"]
    print_lines(*(f"cacheledger: {each}" for each in warnings), err=True)


def _review_lines(review: "TargetReview") -> list[str]:
    from cacheledger.core.times import format_instant

    return [*review.warnings, *review.lines(format_instant)]


def _estimate_cost(ledger: "Ledger", principal: Principal, target: "ControlTarget") -> "Report":
    from ledger.analytics.reader import LedgerReader
    from ledger.reports.catalogue.runner import run_report

    with LedgerReader(ledger, EVERYONE, wait=False) as reader:
        return run_report(reader, principal, "pause-cost", target=target)


@contextmanager
def _printing_cost_estimate(
    ledger: "Ledger", principal: Principal, resolved: "ResolvedTarget"
) -> Iterator[None]:
    """Prints any warning and the estimate first if that is quick. It never stops or long delays a pause."""
    from cacheledger_app.cli.output import print_lines

    def print_estimate() -> None:
        try:
            print_warnings(ledger, principal, resolved)
            print_lines(*_estimate_cost(ledger, principal, resolved.target).notes, err=True)
        except Exception as error:
            print_lines(f"cacheledger: the cost of pausing reuse could not be estimated: {error}", err=True)

    thread = threading.Thread(target=print_estimate)
    thread.start()
    thread.join(_ESTIMATE_WAIT_S)
    try:
        yield
    finally:
        thread.join()


def print_control(
    ledger: "Ledger", principal: Principal, entry: int, wait: int | None, as_json: bool
) -> None:
    from cacheledger_app.cli.output import print_report
    from ledger.analytics.reader import LedgerReader
    from ledger.reports.catalogue.runner import run_report
    from ledger.services.controls.waiting import wait_for_engines

    if wait:
        wait_for_engines(ledger, principal, entry, wait)
    with LedgerReader(ledger, EVERYONE, wait=False) as reader:
        report = run_report(reader, principal, "control", entry=entry)
    print_report(report, as_json=as_json)
    if wait is not None and not report.value("done"):
        message = f"not done on every engine: {report.value('status').lower()}"
        if report.value("state") == "pending":
            message += "; acknowledgements arrive through `cacheledger consume`"
        raise CheckFailed(message)
