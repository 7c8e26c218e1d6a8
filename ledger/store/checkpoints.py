"""Signs checkpoints of committed entries, and proves entries against those checkpoints."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, insert, select

from cacheledger.core.entries import SigningKeyAdded
from cacheledger.core.errors import BadInput, CheckFailed, NotFound
from cacheledger.core.keys import Key
from cacheledger.core.proofs.notes import (
    Checkpoint,
    InclusionProof,
    Verifier,
    open_checkpoint,
    sign_checkpoint,
    sign_succession,
)
from cacheledger.core.proofs.paths import (
    check_consistency,
    check_inclusion,
    prove_consistency,
    prove_inclusion,
)
from cacheledger.core.proofs.tree import MerkleTree, leaf_hashes
from ledger.store import admin_log, logs, tables


class StoredCheckpoint(NamedTuple):
    size: int
    signed_at: int
    note: str


def ledger_name(connection: Connection) -> str:
    name: str = connection.execute(select(tables.identity.c.name)).scalar_one()
    return name


def published_keys(connection: Connection) -> list[Verifier]:
    """The keys in the admin log, the current one last. An auditor must get them from elsewhere too."""
    return [Verifier.parse(each.act.verifier) for each in admin_log.read(connection, SigningKeyAdded)]


def publish_key(connection: Connection, keys: Sequence[Key], author: str, at: int) -> None:
    """Records the last of `keys` as current. The previous current key must be among them."""
    admin_log.lock(connection)
    name = ledger_name(connection)
    ours = [Verifier(name, key.public()) for key in keys]
    published = published_keys(connection)
    if published and published[-1] not in ours:
        raise BadInput(
            "this home does not hold the ledger's current signing key; "
            "copy the keys folder from the home that made or last rotated it"
        )
    if ours[-1] not in published:
        succession = sign_succession(ours[-1], keys[ours.index(published[-1])]) if published else None
        admin_log.record(connection, SigningKeyAdded(str(ours[-1]), succession), author, at)


def successions(connection: Connection) -> list[str]:
    """The notes in which each signing key names its successor, oldest first."""
    return [
        each.act.succession for each in admin_log.read(connection, SigningKeyAdded) if each.act.succession
    ]


def newest_sizes(connection: Connection, log: str, count: int) -> list[int]:
    column = tables.checkpoints.c
    query = select(column.size).where(column.log == log).order_by(column.size.desc()).limit(count)
    return list(connection.scalars(query))


def latest(connection: Connection, log: str) -> StoredCheckpoint | None:
    column = tables.checkpoints.c
    query = select(column.size, column.signed_at, column.note).where(column.log == log)
    row = connection.execute(query.order_by(column.size.desc(), column.signed_at.desc()).limit(1)).first()
    return StoredCheckpoint(*row) if row else None


def check_extends_latest(
    connection: Connection, log: str, head: MerkleTree, verifiers: Sequence[Verifier]
) -> None:
    """Raises CheckFailed if the log has a checkpoint, and its head is not consistent with the latest."""
    stored = latest(connection, log)
    if stored is None:
        return
    signed = open_checkpoint(stored.note, verifiers)
    if signed.size > head.size:
        raise CheckFailed(f"it has {head.size:,} entries, but {signed.size:,} were signed")
    proof = prove_consistency(signed.size, head.size, logs.node_reader(connection, log))
    check_consistency(signed.size, head.size, signed.root, head.root, proof)


def sign(connection: Connection, log: str, keys: Sequence[Key], at: int) -> None:
    """Signs the log's head with the newest key. The head must extend the previous checkpoint."""
    tree, name, key = logs.lock(connection, log), ledger_name(connection), keys[-1]
    if not tree.size:
        return
    column = tables.checkpoints.c
    if connection.scalar(
        select(1).where(column.log == log, column.size == tree.size, column.key == key.name)
    ):
        return
    try:
        check_extends_latest(connection, log, tree, [Verifier(name, each.public()) for each in keys])
    except CheckFailed as error:
        raise CheckFailed(f"log {log} was not signed: {error}; run `cacheledger verify`") from None
    note = sign_checkpoint(Checkpoint(f"{name}/{log}", tree.size, tree.root), name, key)
    connection.execute(
        insert(tables.checkpoints).values(log=log, size=tree.size, key=key.name, signed_at=at, note=note)
    )


def prove(connection: Connection, log: str, index: int, verifiers: Sequence[Verifier]) -> InclusionProof:
    """An entry with its proof against the latest checkpoint, checked before it is returned."""
    last = latest(connection, log)
    if last is None or not 0 <= index < last.size:
        raise NotFound(f"no checkpoint of log {log} covers entry {index} yet")
    signed = open_checkpoint(last.note, verifiers)
    leaf = b"".join(logs.leaves(connection, log, index, index + 1))
    hashes = prove_inclusion(index, signed.size, logs.node_reader(connection, log))
    check_inclusion(index, signed.size, leaf_hashes([leaf])[0], hashes, signed.root)
    return InclusionProof(leaf, hashes, last.note)
