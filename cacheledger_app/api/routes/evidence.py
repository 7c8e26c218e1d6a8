"""Evidence packs, verification, and the keys, checkpoints and proofs that an auditor needs."""

from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, BinaryIO

from fastapi import Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from cacheledger.core.packs.verifier import ExternalCheckpoint
from cacheledger.core.proofs.notes import MAX_NOTE_BYTES, Verifier
from cacheledger_app.api.routes.reports import SLOW_QUERY
from cacheledger_app.api.routing import (
    BINARY,
    CallingPrincipal,
    EntryId,
    LongText,
    PathName,
    RequestBody,
    ServedLedger,
    ShortText,
    attachment,
    binary_content,
    query_router,
)
from ledger.reports.catalogue.arguments import parse_period
from ledger.services.evidence import proofs
from ledger.services.evidence.packs import save_pack
from ledger.services.evidence.verification import verify_ledger

queries = query_router("evidence")
ROUTERS = (queries,)


class KeptCheckpoints(RequestBody):
    checkpoints: list[Annotated[str, Field(max_length=MAX_NOTE_BYTES)]] = Field(
        [], max_length=1000, description="Signed checkpoints that were kept outside the ledger."
    )

    @property
    def external(self) -> list[ExternalCheckpoint]:
        return [ExternalCheckpoint(f"checkpoints.{n}", note) for n, note in enumerate(self.checkpoints)]


class PackBody(KeptCheckpoints):
    entity: ShortText
    start: ShortText | None = None
    end: ShortText | None = None
    month: ShortText | None = None
    zone: ShortText = "UTC"
    whole_policies: bool = Field(False, description="Add each policy's text, which names other entities.")


class VerificationBody(KeptCheckpoints):
    keys: list[LongText] = Field([], max_length=100, description="Keys to trust. By default, the ledger's.")
    resume: bool = Field(False, description="Skip the entries that this server has verified before.")


class LogOutcome(BaseModel):
    log: str
    entries: int
    signed: int
    checkpoints: int
    problem: str | None
    expired: int
    skipped: int


class VerificationOutcome(BaseModel):
    verified: bool
    problem: str | None
    logs: list[LogOutcome]


class VerifierKeyList(BaseModel):
    key: str
    earlier: list[str]


class SignedNote(BaseModel):
    size: int
    note: str


class ProvedEntry(BaseModel):
    leaf: str = Field(description="The entry's exact bytes, which are one line of JSON.")
    hashes: list[str] = Field(description="Its inclusion proof, in base64.")
    note: str = Field(description="The signed checkpoint that the proof leads to.")


@queries.post(
    "/packs", response_class=Response, responses={200: binary_content(BINARY)}, dependencies=SLOW_QUERY
)
def download_pack(ledger: ServedLedger, principal: CallingPrincipal, body: PackBody) -> Response:
    """An entity's evidence pack. The report `pack-summary` says what it discloses about other entities."""
    period = parse_period(body.start, body.end, body.month, body.zone)
    with TemporaryDirectory(prefix="cacheledger-") as folder:  # A pack may be larger than memory.
        path = Path(folder, "pack")
        save_pack(
            ledger,
            principal,
            body.entity,
            period,
            path,
            whole_policies=body.whole_policies,
            external=body.external,
        )
        file = path.open("rb")  # It stays readable once its folder is deleted.
    return StreamingResponse(_chunks(file), headers=attachment(f"{body.entity}.pack"), media_type=BINARY)


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(2**20):
            yield chunk


@queries.post("/verifications", dependencies=SLOW_QUERY)
def verify_logs(
    ledger: ServedLedger, principal: CallingPrincipal, body: VerificationBody
) -> VerificationOutcome:
    """Recompute every log, and compare it with its signed checkpoints. A failure is a 200 that says so."""
    keys = [Verifier.parse(each) for each in body.keys]
    result = verify_ledger(ledger, principal, keys, body.external, resume=body.resume)
    logs = [LogOutcome(**each._asdict()) for each in result.logs]
    return VerificationOutcome(verified=not result.problem, problem=result.problem, logs=logs)


@queries.get("/verifier-keys")
def show_verifier_keys(ledger: ServedLedger, principal: CallingPrincipal) -> VerifierKeyList:
    """The public keys that verify checkpoints."""
    *earlier, current = map(str, proofs.verifier_keys(ledger, principal))
    return VerifierKeyList(key=current, earlier=earlier)


@queries.get("/logs/{log}/checkpoint")
def show_checkpoint(ledger: ServedLedger, principal: CallingPrincipal, log: PathName) -> SignedNote:
    """A log's latest signed checkpoint."""
    _, latest = proofs.latest_checkpoint(ledger, principal, log)
    return SignedNote(size=latest.size, note=latest.note)


@queries.get("/logs/{log}/entries/{index}")
def prove_entry(
    ledger: ServedLedger, principal: CallingPrincipal, log: PathName, index: EntryId
) -> ProvedEntry:
    """An entry, with its inclusion proof."""
    _, proof = proofs.prove_entry(ledger, principal, log, index)
    hashes = [b64encode(each).decode() for each in proof.hashes]
    return ProvedEntry(leaf=proof.leaf.decode(), hashes=hashes, note=proof.note)
