"""The dashboards' active sign-ins, kept in the database so that every dashboard process agrees on them.

A sign-in counts only while it is listed, and backups leave the list out. So neither a restore nor the loss of
the database can bring back one that was ended. Each is known by a digest, which names nobody.
"""

from sqlalchemy import delete, select

from ledger.ledger import Ledger
from ledger.store.database import insert_if_absent
from ledger.store.tables import sign_ins

MAX_SESSION_HOURS = 720


def start_sign_in(ledger: Ledger, digest: str, previous: str | None = None) -> None:
    """`previous` is the sign-in whose cookie this one replaces. The browser's older tabs still use it."""
    now, column = ledger.clock.now_ms(), sign_ins.c
    with ledger.database.writing(brief=True) as connection:
        connection.execute(delete(sign_ins).where(column.started_at < now - MAX_SESSION_HOURS * 3_600_000))
        browser = connection.scalar(select(column.browser).where(column.digest == previous))
        row = {"digest": digest, "browser": browser or digest, "started_at": now}
        connection.execute(insert_if_absent(connection, sign_ins), row)


def is_signed_in(ledger: Ledger, digest: str) -> bool:
    with ledger.database.reading() as connection:
        return connection.scalar(select(sign_ins.c.digest).where(sign_ins.c.digest == digest)) is not None


def end_sign_in(ledger: Ledger, digest: str) -> None:
    """Ends this sign-in, and every other of the same browser."""
    column = sign_ins.c
    with ledger.database.writing(brief=True) as connection:
        if browser := connection.scalar(select(column.browser).where(column.digest == digest)):
            connection.execute(delete(sign_ins).where(column.browser == browser))
