"""The sentences that say what an import did, or would do."""

from collections import Counter
from collections.abc import Callable, Iterator
from decimal import Decimal

from cacheledger.core.currencies import round_money
from ingest.importers.usage.results import FlaggedLines, UsageImportResult
from ledger.analytics.imports import Owner

_MAX_OWNERS = 50


def describe_import(
    result: UsageImportResult, date_given: bool, name_owner: Callable[[Owner], str] | None = None
) -> Iterator[str]:
    """`name_owner` gives display names. By default an owner is named by its ids."""
    added = f"Records {'to add' if result.dry_run else 'added'} from {result.provider}: {result.added:,}."
    yield f"{added} List prices are from {result.price_list}."
    yield from (f"Import {each.id}: {each.added:,} from {each.provider}." for each in result.imports)
    if result.cost:
        yield f"Cost: {_money(result.cost)}."
        for owner in result.owners[:_MAX_OWNERS]:
            ids = " / ".join(filter(None, (owner.entity or "No owner", owner.project)))
            name = name_owner((owner.entity, owner.project)) if name_owner and owner.entity else ids
            yield f"  {name}: {_money(owner.cost) or 'unpriced'} (records: {owner.records:,})"
        if len(result.owners) > _MAX_OWNERS:
            yield f"  ... and {len(result.owners) - _MAX_OWNERS:,} more owners."
    if result.aggregates:
        yield (
            f"Totals of many requests: {result.aggregates:,}. The cost above, like every report, counts only "
            "the part of a total that no finer or later record covers."
        )
    if result.repeats:
        yield f"Already in the ledger, and not counted again: {result.repeats:,}."
    for flagged, label in (
        (result.other_counts, "Repeats with other input counts, for which the first record stands"),
        (result.id_reused, "Counted and flagged, because their id was reused for other content"),
        (result.likely_overlap, "Counted and flagged as a likely overlap with another file"),
        (result.unbalanced, "Counts that do not add up, of which a total's surplus is counted as output"),
        (result.without_usage, "Skipped, because they failed or reported no usage"),
        (result.snapshots, "Skipped, because another record has their stream's later counts"),
        (result.outer_spans, "Skipped, because spans beneath them hold their usage"),
        (result.gateway_cache, "Skipped, because the gateway answered from its own cache"),
        (result.own_engine, "Skipped, because one of your engines reported them"),
        (result.own_model, "Skipped, because your engines serve their model and no hosted provider is named"),
    ):
        if flagged.records:
            yield f"{label}: {flagged.records:,} ({result.unit} {_places(flagged)})."
    if result.unknown_counts:
        yield f"Counts that are not priced, so the cost may be wrong: {_names(result.unknown_counts)}."
    if result.ignored_files:
        yield f"Files that were not read: {_join_first(result.ignored_files[:5], len(result.ignored_files))}."
    if result.undated and not date_given:
        yield f"Dated and priced as of now, because they have no time or given date: {result.undated:,}."
    if result.without_owner:
        yield f"Counted as traffic with no owner, because they name no entity: {result.without_owner:,}."
    if result.accounts_without_owner:
        ids = _names(result.accounts_without_owner)
        yield f"Accounts with no owner, to add to the provider accounts: {ids}."
    if result.not_in_policy:
        names = _join_first([repr(name) for name in result.not_in_policy[:10]], len(result.not_in_policy))
        yield f"Charged as written, although the policy does not name them: {names}."
    if unpriced := result.without_list_price:
        yield f"No list price, so unpriced until you load rates: {unpriced.total():,} ({_names(unpriced)})."
    yield from result.warnings


def _money(amounts: dict[str, str]) -> str:
    return " and ".join(f"{round_money(Decimal(amount), code):,} {code}" for code, amount in amounts.items())


def _places(flagged: FlaggedLines) -> str:
    if not flagged.files:
        return _join_first([str(line) for line in flagged.lines], flagged.records)
    places = [f"{line} of {file}" for line, file in zip(flagged.lines, flagged.files, strict=True)]
    return _join_first(places[:5], flagged.records)


def _names(counts: Counter[str]) -> str:
    return _join_first([ascii(name) for name, _ in counts.most_common(10)], len(counts))


def _join_first(items: list[str], total: int) -> str:
    """Joins the first items of a list, and ends with an ellipsis if the list has more."""
    return ", ".join([*items, "..."] if total > len(items) else items)
