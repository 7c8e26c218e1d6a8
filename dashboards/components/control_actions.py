"""The actions of the control form: what each one's review says, and which service carries it out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import NamedTuple

from cacheledger.core.errors import BadInput
from dashboards.components.page_context import PageContext
from dashboards.components.reviewed_form import ReviewedAction
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.controls.purges import abandon_purge, check_flush, check_purge, flush_cache, purge_cache
from ledger.services.controls.resolver import ResolvedTarget
from ledger.services.controls.retirement import check_retirement, retire_engine
from ledger.services.controls.revalidation import check_revalidation, revalidate
from ledger.services.controls.switches import check_pause, pause_reuse, resume_reuse
from ledger.services.controls.targets import TargetSelection
from ledger.services.review import review_target
from ledger.services.transaction import validate_author, validate_reason

PrincipalOf = Callable[[str], Principal]
"""Gives the user's rights as they are now, under the author's name that was typed."""


class ControlAction(NamedTuple):
    label: str
    effect: str
    needs_all_entities: bool = False


ACTIONS = {
    "pause": ControlAction(
        "Pause reuse",
        "Nothing is reused or stored from the first segment that matches, until you resume reuse. "
        "Requests are still served, more slowly and at a higher cost.",
    ),
    "resume": ControlAction(
        "Resume reuse", "What was cached before the pause can be reused again, unless you purge it first."
    ),
    "purge": ControlAction(
        "Purge", "What is cached becomes unreachable, and is then evicted. This cannot be undone."
    ),
    "flush": ControlAction(
        "Flush", "The whole cache is emptied, for every entity. This cannot be undone.", True
    ),
    "revalidate": ControlAction(
        "Revalidate data",
        "Its limits on exposures count from zero again, and reuse resumes where one of them paused it. "
        "A limit that asks for consent is lifted only if the person has consented again.",
        True,
    ),
    "abandon": ControlAction(
        "Abandon a purge",
        "The purge is no longer sent to engines. What a server has not evicted can be reached again.",
        True,
    ),
    "retire": ControlAction(
        "Retire an engine",
        "Purges no longer wait for these servers, and are never confirmed there. "
        "If one comes back, the engine is flushed.",
        True,
    ),
}


class PendingControl(NamedTuple):
    action: str
    selection: TargetSelection
    everything: bool
    control: int | None
    """The pause or the purge to end."""
    consent: bool
    author: str
    reason: str
    exact: bool = False


class ControlOutcome(NamedTuple):
    control: int | None
    """The action whose progress the engines will report."""
    publish_error: str | None = None
    lines: Sequence[str] = ()


def review_control(
    context: PageContext,
    principal_of: PrincipalOf,
    pending: PendingControl,
    controls: Mapping[int, str],
    exact: bool,
) -> ReviewedAction[PendingControl]:
    """Runs the service's checks, and changes nothing. `controls` describes those that can be ended."""
    ledger, principal = context.reader.ledger, principal_of(pending.author)
    author, selection = validate_author(principal.author), pending.selection
    if resolved := _check_target(ledger, principal, pending, exact):
        selection = resolved.selection
        description = _describe(context, selection)
    elif pending.action == "retire":
        if selection.engine is None:
            raise BadInput("choose the engine to retire")
        silent = check_retirement(ledger, principal, selection.engine).events
        description = f"{_describe(context, selection)}, silent {_name_servers(list(silent))}"
    elif pending.control is not None:
        description = controls[pending.control]
    else:
        raise BadInput(f"choose the {'pause' if pending.action == 'resume' else 'purge'} to end")
    action = ACTIONS[pending.action]
    return ReviewedAction(
        pending._replace(selection=selection, exact=exact),
        f"{action.label}: {description}{', with new consent' if pending.consent else ''}?",
        [action.effect, f"Recorded as {author}: {validate_reason(pending.reason)}"],
        resolved,
        resolved and review_target(ledger, principal, resolved),
    )


def carry_out(ledger: Ledger, principal: Principal, pending: PendingControl) -> ControlOutcome:
    selection, reason, everything, exact = (
        pending.selection,
        pending.reason,
        pending.everything,
        pending.exact,
    )
    if pending.action == "revalidate":
        return _revalidate(ledger, principal, pending)
    if pending.action == "retire":
        retired = retire_engine(ledger, principal, selection.engine or "", reason)
        return ControlOutcome(None, lines=[f"retired {_name_servers(retired)} of {selection.engine}"])
    if pending.control is not None:
        end = resume_reuse if pending.action == "resume" else abandon_purge
        result = end(ledger, principal, pending.control, reason)
    elif pending.action == "flush":
        result = flush_cache(ledger, principal, selection.engine, reason, everything=everything, exact=exact)
    elif pending.action == "purge":
        result = purge_cache(ledger, principal, selection, reason, exact=exact)
    else:
        result = pause_reuse(ledger, principal, selection, reason, everything=everything, exact=exact)
    return ControlOutcome(result.entry, result.publish_error)


def _check_target(
    ledger: Ledger, principal: Principal, pending: PendingControl, exact: bool
) -> ResolvedTarget | None:
    selection, everything = pending.selection, pending.everything
    match pending.action:
        case "pause":
            return check_pause(ledger, principal, selection, everything=everything, exact=exact)
        case "purge":
            return check_purge(ledger, principal, selection, exact=exact)
        case "flush":
            return check_flush(ledger, principal, selection.engine, everything=everything, exact=exact)
        case "revalidate":
            if selection.entity is None:
                raise BadInput("choose the entity that the person or document belongs to")
            person, document = selection.person, selection.document
            return check_revalidation(
                ledger, principal, selection.entity, person=person, document=document, exact=exact
            )
    return None


def _revalidate(ledger: Ledger, principal: Principal, pending: PendingControl) -> ControlOutcome:
    result = revalidate(
        ledger,
        principal,
        pending.selection.entity or "",
        pending.reason,
        person=pending.selection.person,
        document=pending.selection.document,
        consent=pending.consent,
        exact=pending.exact,
    )
    lines = [
        f"revalidated, in entry {result.entry} of the audit trail",
        *(f"reuse resumed: pause {each} has ended" for each in result.ended_switches),
        *(f"reuse stays paused: pause {each} needs consent" for each in result.switches_needing_consent),
    ]
    return ControlOutcome(None, result.publish_error, lines)


def _name_servers(numbers: Sequence[int]) -> str:
    return f"{'server' if len(numbers) == 1 else 'servers'} {', '.join(map(str, numbers))}"


def _describe(context: PageContext, selection: TargetSelection) -> str:
    given = asdict(selection)
    given |= {key: context.words(key, "text", given) for key in ("engine", "entity", "project") if given[key]}
    return (
        ", ".join(f"{name} {value}" for name, value in given.items() if value)
        or "everything, on every engine"
    )
