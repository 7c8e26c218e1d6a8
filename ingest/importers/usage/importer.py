"""Imports usage files in three steps: validate all of them, find which records are new, and send those."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from cacheledger.core.errors import BadInput
from cacheledger.core.times import Period, format_instant
from ingest.importers.usage import repeats
from ingest.importers.usage.files import find_files
from ingest.importers.usage.formats import FORMATS
from ingest.importers.usage.new_hits import NewHits
from ingest.importers.usage.overlap import find_overlap
from ingest.importers.usage.prices import PRICE_SOURCE
from ingest.importers.usage.results import MAX_LINES_LISTED, ProviderImport, UsageImportResult
from ingest.importers.usage.scratch import StagedImport, scratch_files
from ingest.importers.usage.sending import choose_boots, send_hits
from ingest.importers.usage.staging import StagingJob
from ingest.importers.usage.tally import ImportTally
from ingest.importers.usage.workers import fewer_collections
from ledger.access import Principal
from ledger.analytics.imports import UsageImported, voided_imports
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.accounts import account_map

_PROVIDER_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,63}")


def import_usage(
    ledger: Ledger,
    principal: Principal,
    paths: Path | Sequence[Path],
    format: str,
    provider: str | None = None,
    undated_at: int | None = None,
    *,
    dry_run: bool = False,
) -> UsageImportResult:
    """Records hosted providers' usage, from files or folders, as hits. Needs `finance` over all entities.

    Nothing is added unless every line can be read. It waits for any other import into this ledger.
    `provider` defaults to the maker of the format. Records with no time get `undated_at`, by default now.
    A dry run gives the same result, and records nothing.
    """
    principal.require("finance", None)
    paths = [paths] if isinstance(paths, Path) else paths
    if format not in FORMATS:
        raise BadInput(f"the format must be one of {', '.join(FORMATS)}")
    provider = FORMATS[format].provider if provider is None else provider.lower()
    if not _PROVIDER_NAME.fullmatch(provider):
        raise BadInput(f"the provider {provider!r} is not a name of letters, digits and hyphens")
    if undated_at is None:
        undated_at = ledger.clock.now_ms()
    if undated_at not in Period():
        raise BadInput("the date must be in the years 1970 to 9998")
    files, ignored = find_files(paths)
    source = _name_first([path.resolve().name if path.is_dir() else path.name for path in paths])
    result = UsageImportResult(provider, PRICE_SOURCE, dry_run, len(files))
    result.ignored_files = [str(path) for path in ignored[:MAX_LINES_LISTED]]
    with (
        fewer_collections(),
        ledger.database.exclusive_job("usage") as check_lock,
        scratch_files(ledger.home.folder) as staged,
    ):
        policy = ledger.policies().at(ledger.clock.now_ms()).policy
        job = StagingJob(files[0], format, provider, undated_at, policy, account_map(ledger))
        staged.stage(job, files, result)
        if not staged.hits:
            others = f", only counts of {_name_first(list(result.unknown_counts))}"
            raise BadInput(
                f"{_name_first(paths)}: it holds no usage{others if result.unknown_counts else ''}"
            )
        boots = choose_boots(ledger, staged)
        with LedgerReader(ledger, principal.viewer("finance")) as reader:
            _refuse_if_expired(reader, staged, _name_first(paths))
            classified = repeats.classify_hits(reader, staged, [each.boot for each in boots.values()])
            overlap = find_overlap(reader, staged, classified)
        hits = NewHits(staged, classified.letters, result, ImportTally(ledger, result))
        added = classified.added
        boots = {name: each for name, each in boots.items() if name in added or each.next_sequence}
        if dry_run:
            deque(hits, 0)
        else:
            check_lock()
            for name in boots:  # A missing key must refuse the import before it is recorded.
                ledger.home.batch_signer(name)
            recorded = {each.act.boot for each in ledger.admin_actions(UsageImported)}
            for boot in (each.boot for each in boots.values() if each.boot not in recorded):
                ledger.record(UsageImported(boot, source, format), principal.author)
            hits = send_hits(ledger, hits, boots, check_lock)
    result = hits.result
    result.provider = ", ".join(sorted(added or staged.spans))
    result.imports = [ProviderImport(each.boot, name, added.get(name, 0)) for name, each in boots.items()]
    hits.tally.finish(policy, overlap)
    result.warnings += _warnings(result, classified.other_owners_imports)
    return result


def _refuse_if_expired(reader: LedgerReader, staged: StagedImport, source: str) -> None:
    """Expired usage still counts in the totals, but a repeat of it can no longer be recognised."""
    voided = voided_imports(reader.ledger)
    for boot in reader.boots:
        if boot.origin == "provider" and boot.expired_before and boot.engine in staged.spans:
            first, last = staged.spans[boot.engine]
            if boot.boot not in voided and Period(first, last + 1).overlaps(boot.first_at, boot.last_at):
                raise BadInput(
                    f"{source}: the {boot.engine} usage up to {format_instant(boot.last_at)} has expired, so "
                    "its records could be counted twice; import only later ones"
                )


def _warnings(result: UsageImportResult, other_owners_imports: Sequence[str]) -> Iterator[str]:
    if count := result.other_owner.records:
        imports = _name_first(other_owners_imports)
        yield (
            f"Repeats that the ledger charges to another owner, which has not changed: {count:,}. To "
            f"change it, move the import {imports}, or void that and import again."
        )
    if result.pages["more_pages"] and not result.pages["last_page"]:
        yield "Every page says that more follow, so the export is incomplete; download its next pages too."


def _name_first(names: Sequence[object]) -> str:
    return ", ".join(map(str, names[:5])) + (f" and {len(names) - 5:,} more" if len(names) > 5 else "")
