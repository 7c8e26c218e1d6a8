"""What-if on a trace. Each scenario is a replay whose events are counted but not recorded."""

from collections.abc import Sequence
from pathlib import Path

from cacheledger.core.errors import BadInput
from cacheledger.core.events import Event, Exposure, Hit, Store
from cacheledger.core.keys import EngineKeys, Key, derive_batch_key
from cacheledger.core.money.rates import RateBook, RatesLoaded
from cacheledger.core.scopes import SharingMode, scope_allows
from cacheledger.core.times import Period
from ingest.importers.traces.replay import TRACE_READERS, Progress, no_progress
from ingest.importers.traces.simulation import SYNTHETIC_LABELS_NOTE, SimulationOptions, TraceFormat, simulate
from ledger.access import Principal
from ledger.analytics.coverage import Coverage
from ledger.ledger import Ledger
from ledger.reports.engineering.what_if.scenarios import (
    Capacity,
    ScenarioTotals,
    count_scenarios,
    run_scenarios,
    scenario_table,
)
from ledger.reports.model import Figure, Report

# No value derived from this key leaves the module, so the key need not be secret.
_KEY = Key("what-if", bytes(32))
_KEYS = EngineKeys("what-if", derive_batch_key(_KEY, "what-if"), _KEY, _KEY, _KEY, {}, {})


class _TraceCoverage(Coverage, frozen=True):
    @property
    def headline(self) -> str:
        return "Coverage complete: the whole trace. Only the rates come from the ledger."


def what_if_on_trace(
    ledger: Ledger,
    principal: Principal,
    path: Path,
    format: TraceFormat,
    *,
    sharing: Sequence[SharingMode] = (),
    capacities: Sequence[int] = (),
    entities: int = 1,
    model: str | None = None,
    progress: Progress = no_progress,
) -> Report:
    """Compares sharing modes and capacities on a trace. Needs `engineering` over all entities.

    Costs use today's rates for `model`, or else for the trace's own models. `progress` counts scenarios.
    """
    principal.require("engineering", None)
    SimulationOptions(format, entities=entities).validate()
    rates = RateBook(each.act for each in ledger.admin_actions(RatesLoaded))
    now = ledger.clock.now_ms()
    models: set[str] = set()

    def run(mode: SharingMode, capacity: Capacity) -> ScenarioTotals:
        totals, written = ScenarioTotals(rates), 0

        def count(event: Event) -> None:
            nonlocal written
            if isinstance(event, Store):
                written += event.tokens
            elif isinstance(event, Exposure) and not scope_allows(event.labels.scope, event.shared):
                totals.out_of_scope_tokens += event.tokens
            elif isinstance(event, Hit):
                name, cached = model or event.model, event.cached_tokens or 0
                models.add(name)
                totals.add(name, now, event.prompt_tokens, cached, written, event.output_tokens)
                totals.stored_tokens, written = totals.stored_tokens + written, 0

        options = SimulationOptions(format, mode, entities, capacity if isinstance(capacity, int) else None)
        simulate(TRACE_READERS[format](path), options, _KEYS, "0" * 16, 0, count)
        if not totals.requests:
            raise BadInput(f"{path}: it holds no request in the {format} format")
        advance(1)
        return totals

    with progress(count_scenarios(sharing, capacities)) as advance:
        scenarios = run_scenarios(run, sharing, capacities)
    first = next(iter(scenarios.values()))
    notes = [SYNTHETIC_LABELS_NOTE, f"Costs are at today's rates for {', '.join(sorted(models))}."]
    if not model and first.cost().unpriced:
        notes.append("To price the trace as another model, give --model.")
    return Report(
        "What if",
        _TraceCoverage(True, Period(), (), now, [], None, [], [], None, ["trace"]),
        [
            Figure("requests", "Requests", first.requests),
            Figure("prompt_tokens", "Prompt tokens", first.prompt_tokens, "tokens"),
            Figure("approximate", "Approximate", False, "flag", detail=True),
        ],
        [scenario_table(scenarios)],
        notes,
    )
