"""The first format: append-only logs, the vault, and the fold's state."""

import secrets
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Text

revision = "0001"
down_revision = None

_APPEND_ONLY = {
    "bundles": ("log", "first"),
    "nodes": ("log", "level", "number"),
    "checkpoints": ("log", "size", "key"),
}


def _key(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _value(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def upgrade() -> None:
    identity = op.create_table("identity", _key("name"))
    op.create_table("logs", _key("name"), _value("size", BigInteger), _value("edge", LargeBinary))
    op.create_table(
        "bundles",
        _key("log"),
        _key("first", BigInteger),
        _value("count", Integer),
        _value("root", LargeBinary),
        _value("data", LargeBinary),
    )
    op.create_table(
        "nodes", _key("log"), _key("level", Integer), _key("number", BigInteger), _value("hash", LargeBinary)
    )
    op.create_table(
        "checkpoints",
        _key("log"),
        _key("size", BigInteger),
        _key("key"),
        _value("signed_at", BigInteger),
        _value("note"),
    )
    vault = op.create_table(
        "vault",
        _key("handle"),
        Column("pseudonym", Text, nullable=False, unique=True),
        _value("kind"),
        Column("entity", Text),
        _value("key", LargeBinary),
    )
    for name in ("switch_targets", "purge_targets"):
        op.create_table(name, _key("entry", BigInteger), _value("target", LargeBinary))
    op.create_table("tombstones", _key("digest"), _key("erased_at", BigInteger))
    op.create_table(
        "set_aside",
        _key("digest"),
        _value("log"),
        _value("received", BigInteger),
        _value("reason"),
        Column("sealed", LargeBinary),
    )
    op.create_table("positions", _key("source"), Column("position", BigInteger), _value("claim"))
    op.create_table(
        "outbox",
        _key("alert"),
        _key("destination"),
        _value("state"),
        _value("attempts", Integer),
        _value("due_at", BigInteger),
        Column("tried_at", BigInteger),
        Column("outcome", Text),
    )
    op.create_table("boots", _key("boot"), _value("state", LargeBinary))
    op.create_table("batches", _key("boot"), _key("first", BigInteger), _value("digest"))
    op.create_table("acts", _key("kind"), _key("entry", BigInteger))

    op.bulk_insert(identity, [{"name": f"cacheledger/{secrets.token_hex(8)}"}])
    op.bulk_insert(
        vault, [{"handle": "ledger", "pseudonym": "", "kind": "ledger", "key": secrets.token_bytes(32)}]
    )
    if op.get_bind().dialect.name == "sqlite":
        _refuse_changes_on_sqlite()
    else:
        _refuse_changes_on_postgresql()
        # ANALYZE copies sampled values into pg_statistic, where an erasure cannot reach them.
        op.execute("ALTER TABLE vault ALTER pseudonym SET STATISTICS 0, ALTER key SET STATISTICS 0")
        for name in ("switch_targets", "purge_targets"):
            op.execute(f"ALTER TABLE {name} ALTER target SET STATISTICS 0")


def _refuse_changes_on_sqlite() -> None:
    refuse = "BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
    for table, key in _APPEND_ONLY.items():
        for verb in ("update", "delete"):
            op.execute(f"CREATE TRIGGER {table}_no_{verb} BEFORE {verb} ON {table} {refuse}")
        # INSERT OR REPLACE deletes a row without firing the delete trigger.
        same = " AND ".join(f'"{column}" = NEW."{column}"' for column in key)
        exists = f"EXISTS (SELECT 1 FROM {table} WHERE {same})"
        op.execute(f"CREATE TRIGGER {table}_no_replace BEFORE INSERT ON {table} WHEN {exists} {refuse}")


def _refuse_changes_on_postgresql() -> None:
    op.execute(
        "CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE EXCEPTION 'the ledger is append-only'; END $$"
    )
    for table in _APPEND_ONLY:
        op.execute(
            f"CREATE TRIGGER {table}_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} "
            "FOR EACH STATEMENT EXECUTE FUNCTION refuse_change()"
        )
    op.execute("ALTER TABLE bundles ALTER COLUMN data SET STORAGE EXTERNAL")  # Already compressed.
