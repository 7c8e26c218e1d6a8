"""Creates one entity's evidence pack. `pack_writer` produces its lines."""

import gzip
import io
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from cacheledger.core.entries import ADMIN_LOG, CheckpointsDeposited
from cacheledger.core.errors import BadInput
from cacheledger.core.packs.format import PackContents, PackCoverage, PackHeader, seal_text
from cacheledger.core.packs.verifier import ExternalCheckpoint
from cacheledger.core.proofs.notes import open_checkpoint, sign_note
from cacheledger.core.times import END_OF_TIME_MS, Period, format_instant
from cacheledger.files import open_atomically
from ledger.access import Principal
from ledger.analytics.coverage import coverage
from ledger.analytics.coverage_gaps import DEAD_LETTERS_MESSAGE
from ledger.analytics.projections import catch_up
from ledger.analytics.reader import Filters, LedgerReader
from ledger.ledger import Ledger
from ledger.services.controls.resolver import identify_target
from ledger.services.controls.targets import TargetSelection
from ledger.services.evidence.pack_writer import PackWriter
from ledger.services.integrity import check_against_logs
from ledger.services.progress import ProgressReporter, no_progress
from ledger.store import admin_log, checkpoints, expiries, logs
from ledger.store.compaction import NEWEST_CHECKPOINTS


def write_pack(
    ledger: Ledger,
    principal: Principal,
    entity: str,
    period: Period,
    out: BinaryIO,
    *,
    whole_policies: bool = False,
    external: Sequence[ExternalCheckpoint] = (),
    progress: ProgressReporter = no_progress,
) -> PackContents:
    """Writes the pack to a stream. After an error, what was written has no seal and will not verify.

    `whole_policies` adds each policy's full text, which names other entities, so it needs the right over
    all of them. The pack will also prove that the logs extend the `external` checkpoints.
    """
    permitted = principal.viewer("compliance")
    selection = TargetSelection(entity=entity)
    resolved = identify_target(ledger, principal, permitted, selection, known_entity=True)
    entity = resolved.selection.entity or entity
    permitted.check(None if whole_policies else entity)
    with progress("Indexing", sum(ledger.sizes().values())) as advance:
        catch_up(ledger, progress=advance)
    check_against_logs(ledger)
    with LedgerReader(ledger, permitted) as reader:
        verifiers = ledger.verifiers()
        outside = [each.open(verifiers) for each in external]
        if not ledger.has_signing_key():
            raise BadInput("this machine has no signing key to seal a pack with; use one that has")
        made_at = ledger.clock.now_ms()
        ledger.sign()
        pack_coverage = _pack_coverage(reader, Filters(period, (entity,)))
    with (
        progress("Packing", sum(ledger.sizes().values())) as advance,
        ledger.database.reading() as connection,
        gzip.GzipFile("", "wb", 1, out, mtime=0) as compressed,
        io.BufferedWriter(compressed, 2**18) as plain,
    ):
        name, successions = checkpoints.ledger_name(connection), checkpoints.successions(connection)
        pack = PackWriter(connection, plain.write, entity, period, advance)
        start, end = max(period.start, 0), min(period.end, END_OF_TIME_MS)
        pack_coverage = _with_expiry(pack_coverage, expiries.latest(connection), start)
        pack.write_value(b"about", PackHeader(name, entity, start, end, made_at, pack_coverage, successions))
        deposits = [each.act.sizes for each in admin_log.read(connection, CheckpointsDeposited)]
        # The admin log comes last, because the other logs decide which policies are needed.
        for log in sorted(logs.heads(connection), key=lambda log: log == ADMIN_LOG):
            if latest := checkpoints.latest(connection, log):
                provable_sizes = {sizes[log] for sizes in deposits if log in sizes}
                provable_sizes |= {each.size for each in outside if each.log == log}
                provable_sizes |= set(checkpoints.newest_sizes(connection, log, NEWEST_CHECKPOINTS))
                pack.write_value(b"checkpoint", latest.note)
                pack.write_log(open_checkpoint(latest.note, verifiers), provable_sizes, whole_policies)
        contents = pack.write_policies_and_contents()
        seal = sign_note(seal_text(pack.digest.digest()), name, ledger.home.key("checkpoint"))
        pack.write_value(b"seal", seal)
    return contents


def save_pack(
    ledger: Ledger,
    principal: Principal,
    entity: str,
    period: Period,
    path: Path,
    *,
    whole_policies: bool = False,
    external: Sequence[ExternalCheckpoint] = (),
    progress: ProgressReporter = no_progress,
) -> PackContents:
    """As `write_pack`, to a file. The file is replaced only once the pack is complete."""
    if path.exists() and not path.is_file():
        raise BadInput(f"cannot write {path}: it is not a plain file")
    try:
        with open_atomically(path, 0o666) as file:
            return write_pack(
                ledger,
                principal,
                entity,
                period,
                file,
                whole_policies=whole_policies,
                external=external,
                progress=progress,
            )
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def _pack_coverage(reader: LedgerReader, filters: Filters) -> PackCoverage:
    found = coverage(reader, filters)
    # A dead letter's reason is left out: it may quote the record, which may be another entity's.
    gaps = [
        DEAD_LETTERS_MESSAGE.format(gap.events) if gap.kind == "set_aside" else gap.explanation
        for gap in found.holes
    ]
    return PackCoverage(found.complete, found.headline, gaps, found.caveats)


def _with_expiry(found: PackCoverage, expiry: expiries.EntriesExpired, start: int) -> PackCoverage:
    """A pack holds no expired entry, even where the reports still have that period's sums."""
    if not expiry.sizes or start >= max(expiry.before, expiry.last_event_at + 1):
        return found
    hole = f"Entries received before {format_instant(expiry.before)} may have expired, and are then left out."
    headline = "Incomplete: entries of this period have expired." if found.complete else found.headline
    return PackCoverage(False, headline, [*found.holes, hole], found.caveats)
