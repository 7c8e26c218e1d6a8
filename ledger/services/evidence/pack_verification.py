"""Verifies an evidence pack's file, and reads the keys and checkpoints that an auditor brings.

Nothing here takes a principal, because nothing here opens a ledger: the caller already holds the files.
"""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from cacheledger.core.errors import BadInput, CheckFailed, NotFound
from cacheledger.core.packs.format import FIRST_LINE
from cacheledger.core.packs.verifier import ExternalCheckpoint, VerifiedPack, check_pack
from cacheledger.core.proofs.notes import MAX_NOTE_BYTES, InclusionProof, Verifier
from cacheledger.files import read_text
from ledger.services.progress import ProgressReporter, no_progress

_DEPOSIT_TIME = re.compile(r"\.[0-9]{12,}\.([0-9]{13})\.checkpoint$")
"""Matches the name of a deposited file: LOG.SIZE.TIME.checkpoint."""


def verify_pack(
    path: Path,
    trusted_keys: Sequence[Verifier],
    external: Sequence[ExternalCheckpoint] = (),
    progress: ProgressReporter = no_progress,
    *,
    prove: int | None = None,
) -> VerifiedPack:
    """Raises CheckFailed unless the whole pack verifies. `prove` also collects one entry's proofs."""
    if not trusted_keys:
        raise BadInput("give --key, with the ledger's verifier key: a pack cannot vouch for itself")
    try:
        with path.open("rb") as file, progress("Verifying", None) as advance:
            if file.peek().startswith(FIRST_LINE):
                raise CheckFailed("the pack was decompressed, as some browsers do; gzip it again")
            return check_pack(file, trusted_keys, external, prove, lambda: advance(1))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except CheckFailed as error:
        raise CheckFailed(f"{path}: {error}") from None


def prove_pack_entry(
    path: Path,
    trusted_keys: Sequence[Verifier],
    log: str | None,
    index: int,
    progress: ProgressReporter = no_progress,
) -> tuple[str, InclusionProof]:
    """Verifies the pack, and returns an entry's log and proof. By default, the first log that has it."""
    for name, proof in verify_pack(path, trusted_keys, progress=progress, prove=index).proofs.items():
        if log in (None, name):
            return name, proof
    of_log = f" of log {log}" if log else ""
    raise NotFound(f"{path} holds no entry {index}{of_log}")


def read_verifier_keys(keys: Iterable[str]) -> list[Verifier]:
    """Each item is a verifier key, or the path of a file with one key on each line."""
    verifiers = []
    for key in keys:
        # Path.exists would raise for a key that is too long to be a file's name.
        texts = read_text(Path(key), MAX_NOTE_BYTES).split() if os.path.exists(key) else [key]  # noqa: PTH110
        try:
            verifiers += [Verifier.parse(text) for text in texts or [""]]
        except BadInput:
            raise BadInput(
                "--key is not a verifier key, nor an existing file of them; `cacheledger key` prints one"
            ) from None
    return verifiers


def read_external_checkpoints(paths: Iterable[Path]) -> list[ExternalCheckpoint]:
    """Each path is a checkpoint's file, or a folder that is searched for deposited checkpoints."""
    checkpoints = []
    for path in paths:
        files = sorted(filter(Path.is_file, path.rglob("[!.]*.checkpoint"))) if path.is_dir() else [path]
        if not files:
            raise BadInput(f"{path} holds no file whose name ends in .checkpoint")
        for file in files:
            # Mail and editors add spaces and blank lines. A signed note has none at the edge of a line.
            lines = read_text(file, MAX_NOTE_BYTES).strip().split("\n")
            note = "".join(f"{line.strip()}\n" for line in lines)
            dated = _DEPOSIT_TIME.search(file.name)
            checkpoints.append(ExternalCheckpoint(str(file), note, int(dated[1]) if dated else None))
    return checkpoints
