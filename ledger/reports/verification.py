"""Verifies the whole ledger, and records in a report exactly what was checked."""

from collections.abc import Iterator, Sequence

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import BadInput
from cacheledger.core.packs.verifier import ExternalCheckpoint
from cacheledger.core.proofs.notes import Verifier
from ledger.access import Principal
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import LedgerReader
from ledger.reports.model import Column, Figure, Report, Table
from ledger.services.evidence.verification import verify_ledger
from ledger.services.progress import ProgressReporter, no_progress
from ledger.services.transaction import validate_author
from ledger.store.verification import LogVerification

_COLUMNS = (
    Column("part", "Part of the ledger", definition="A log. Each has its own Merkle tree and signatures."),
    Column("result", "Result"),
    Column("entries", "Entries read", "count"),
    Column("signed", "Covered by a signature", "count", "Entries under a signed checkpoint that matched."),
    Column("checkpoints", "Signatures checked", "count", "Signed checkpoints."),
    Column(
        "expired", "Expired", "count", "Deleted under the retention rule. Only their hashes remain.", True
    ),
    Column("log", "Log", "id", detail=True),
    Column("problem", "Problem", detail=True),
)


def verification(
    reader: LedgerReader,
    principal: Principal,
    key: str | None = None,
    checkpoints: Sequence[str] = (),
    progress: ProgressReporter | None = None,
) -> Report:
    """`key` and `checkpoints` are texts that were kept outside the ledger. Nothing is recorded in it."""
    principal.require("compliance", None)
    ledger, author = reader.ledger, validate_author(principal.author)
    trusted = [trusted_key(key)] if key else []
    external = [
        ExternalCheckpoint(
            f"checkpoint {number}", "".join(f"{line.strip()}\n" for line in text.strip().split("\n"))
        )
        for number, text in enumerate(checkpoints, 1)
    ]
    logs = verify_ledger(ledger, principal, trusted, external, progress or no_progress).logs
    passed = [each for each in logs if not each.problem]
    signed, unsigned = sum(each.signed for each in passed), sum(each.entries - each.signed for each in passed)
    verified = bool(signed) and len(passed) == len(logs)
    figures = [
        Figure("verified", "Verified", verified, "flag", "Some entries are signed, and every check passed."),
        Figure("signed", "Entries that match", signed, "count", "They are exactly as they were signed."),
        Figure("unsigned", "Not signed yet", unsigned, "count", "Too new for any signature to cover."),
        Figure("failed", "Parts that failed", len(logs) - len(passed)),
        Figure("checked_ms", "Checked at", ledger.clock.now_ms(), "time"),
    ]
    table = Table("logs", "What was checked", _COLUMNS, list(map(_row, logs)), "The ledger is empty.")
    keys = trusted or ledger.verifiers()
    notes = [_verdict(logs, signed, unsigned), *_problems(logs), *_scope(logs, bool(trusted), len(external))]
    notes += [f"Public key: {each}" for each in keys]
    subject = {"Ledger": ledger.name(), "Checked by": author}
    return Report(
        "Verification of the whole ledger",
        coverage(reader),
        figures,
        [table],
        notes,
        subject=subject,
        counts_events=False,
    )


def trusted_key(text: str) -> Verifier:
    try:
        return Verifier.parse(text)
    except BadInput:
        raise BadInput("that is not a public key of a ledger; paste the whole line that you kept") from None


def _verdict(logs: Sequence[LogVerification], signed: int, unsigned: int) -> str:
    if any(each.problem for each in logs):
        return "The ledger failed the check. Do not rely on it until your engineers have found the cause."
    if not signed:
        return f"{'No entry is signed yet' if logs else 'The ledger is empty'}, so nothing could be verified."
    rest = f" The newest {unsigned:,} are not signed yet, so nothing vouches for them." if unsigned else ""
    return f"All {signed:,} signed entries are intact: none was changed, removed or reordered.{rest}"


def _problems(logs: Sequence[LogVerification]) -> Iterator[str]:
    for each in logs:
        if each.problem:
            facts = "; ".join(part for part in each.problem.split("; ") if "`cacheledger" not in part)
            yield f"For your engineers: log {each.log}: {facts}."


def _scope(logs: Sequence[LogVerification], has_key: bool, checkpoints: int) -> Iterator[str]:
    if not logs:
        return
    source = (
        "the public key that you gave, and any that succeeded it"
        if has_key
        else "the ledger's own public key"
    )
    yield f"Each entry was read again, and compared with the signatures. Those were checked with {source}."
    if expired := sum(each.expired for each in logs):
        yield f"Of these entries, {expired:,} have expired, so only their fingerprints were checked."
    if checkpoints:
        yield f"It was also compared with the signed checkpoints that you kept elsewhere ({checkpoints:,})."
    else:
        yield (
            "No checkpoint from outside the ledger was given, so this cannot show that someone who holds the "
            "signing key has not rewritten it, or that its newest entries were not cut off."
        )
    yield "This does not show that engines reported everything, or that no rule was broken."


def _row(log: LogVerification) -> dict[str, object]:
    result = "Failed" if log.problem else "Intact" if log.signed else "Not signed yet"
    part = "People's actions" if log.log == ADMIN_LOG else f"Events ({log.log})"
    return {each.key: getattr(log, each.key, None) for each in _COLUMNS} | {"part": part, "result": result}
