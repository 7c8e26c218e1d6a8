"""What an outside verifier needs: the verifier key, a checkpoint, an entry's bytes and its proof.

Wherever `log` is None, it means the first log that holds events.
"""

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import CheckFailed, NotFound
from cacheledger.core.proofs.notes import InclusionProof, Verifier
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.store import checkpoints, logs
from ledger.store.checkpoints import StoredCheckpoint


def verifier_keys(ledger: Ledger, principal: Principal, log: str | None = None) -> list[Verifier]:
    """The keys that verify checkpoints, the current one last. Every log has the same keys."""
    principal.require("compliance", None)
    ledger.sign_if_key_present()
    keys = ledger.verifiers()
    if log:
        _resolve_log(ledger, log)
    if not keys:
        raise NotFound("nothing is signed yet; the key is made when a consumer first starts")
    return keys


def latest_checkpoint(ledger: Ledger, principal: Principal, log: str | None) -> tuple[str, StoredCheckpoint]:
    """The log's name and its newest checkpoint. A host that has the signing key signs first."""
    principal.require("compliance", None)
    log = _resolve_log(ledger, log)
    ledger.sign_if_key_present(log)
    with ledger.database.reading() as connection:
        checkpoint = checkpoints.latest(connection, log)
    if checkpoint is None:
        raise NotFound(f"log {log} has no checkpoint yet; a consumer signs one within seconds")
    return log, checkpoint


def read_entry(ledger: Ledger, principal: Principal, log: str | None, index: int) -> bytes:
    """The entry's leaf: the exact bytes that were hashed."""
    principal.require("compliance", None)
    log = _resolve_log(ledger, log, index)
    with ledger.database.reading() as connection:
        leaves = logs.leaves(connection, log, index, index + 1)
    if not leaves:
        raise CheckFailed(f"log {log}: entry {index} is missing; run `cacheledger verify`")
    return leaves[0]


def prove_entry(
    ledger: Ledger, principal: Principal, log: str | None, index: int
) -> tuple[str, InclusionProof]:
    """The log's name, and the entry's inclusion proof against the newest checkpoint."""
    principal.require("compliance", None)
    log = _resolve_log(ledger, log, index)
    ledger.sign_if_key_present(log)
    with ledger.database.reading() as connection:
        return log, checkpoints.prove(connection, log, index, ledger.verifiers())


def _resolve_log(ledger: Ledger, log: str | None, index: int = 0) -> str:
    """The log's name. Raises NotFound unless the log exists and has an entry at the index."""
    sizes = ledger.sizes()
    log = log or next((name for name in sizes if name != ADMIN_LOG), None)
    if log is None:
        raise NotFound("no log holds events yet; try `cacheledger demo` or `cacheledger replay`")
    if log not in sizes:
        raise NotFound(f"there is no log {log!r}; the logs are: {', '.join(sizes) or 'none'}")
    if not 0 <= index < sizes[log]:
        raise NotFound(f"log {log} has entries 0 to {sizes[log] - 1}, so no entry {index}")
    return log
