"""Lists, retries and drops dead letters: the records that the consumer could not process."""

from collections.abc import Collection

import msgspec

from cacheledger.core.entries import ADMIN_LOG, DeadLettersDropped
from cacheledger.core.errors import NotFound
from cacheledger.transport.record import Delivery, Record
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.store import admin_log, dead_letters
from ledger.store.dead_letters import DeadLetter
from ledger.store.deliveries import DecodedBatch, decode_delivery
from ledger.store.writer import LogWriter


def list_dead_letters(ledger: Ledger, principal: Principal) -> list[DeadLetter]:
    """Oldest first. A reason may quote its record, which may be any entity's."""
    principal.require("operate", None)
    with ledger.database.reading() as connection:
        return dead_letters.read_all(connection)


def retry_dead_letters(ledger: Ledger, principal: Principal) -> int:
    """Processes those that can be read now, such as after an upgrade, and returns how many there were."""
    letters = list_dead_letters(ledger, principal)
    writer, batch_keys, processed = LogWriter(ledger.database, ledger.parsed_policies), ledger.batch_keys(), 0
    for letter in letters:
        with ledger.database.reading() as connection:
            stored = dead_letters.read_record(connection, letter.digest)
        if stored is None:
            continue
        record = msgspec.msgpack.decode(stored, type=Record)
        decoded = decode_delivery(Delivery("dead letters", letter.log, 0, record), batch_keys)
        if isinstance(decoded, DecodedBatch):
            counts = writer.write(letter.log, [decoded], {}, ledger.clock.now_ms())
            if counts["events"] or counts["repeats"]:
                with ledger.database.writing() as connection:
                    dead_letters.remove(connection, [letter.digest])
                processed += 1
    ledger.sign()
    return processed


def drop_dead_letters(ledger: Ledger, principal: Principal, digests: Collection[str]) -> DeadLettersDropped:
    """Deletes them permanently, and records who did. If any digest is unknown, none is dropped."""
    principal.require("operate", None)
    dropped = DeadLettersDropped(tuple(sorted(set(digests))))
    with ledger.database.writing() as connection:
        if unknown := set(digests) - {each.digest for each in dead_letters.read_all(connection)}:
            raise NotFound(f"there is no dead letter {min(unknown)!r}; see `cacheledger set-aside list`")
        dead_letters.remove(connection, dropped.digests)
        admin_log.record(connection, dropped, principal.author, ledger.clock.now_ms())
    ledger.sign_if_key_present(ADMIN_LOG)
    return dropped
