"""Keeps a home and its database aware of each other, so that losing either one's files is noticed."""

from typing import get_args

from msgspec.structs import replace
from sqlalchemy import Connection

from cacheledger.core.errors import BadInput
from cacheledger.core.keys import Key, KeyPurpose
from cacheledger.home import Home, missing_key_error
from cacheledger.home_record import HomeRecord, checked_name
from cacheledger.transport.controls.channel import controls_folder
from ledger.store import boots, checkpoints, key_names, logs, vault
from ledger.store.database import Database


def refuse_emptied_database(home: Home, database: Database) -> None:
    name = home.record().ledgers.get(_database_id(home, database))
    # A home of version 0.1.0 has no record, but only a ledger with entries leaves a journal.
    older = not (home.database_url or home.record_file.exists()) and any(home.journal.glob("*.json"))
    with database.reading() as connection:
        if logs.heads(connection) or not (name or older):
            return
    raise BadInput(
        f"{database.name} is empty, but it held this home's ledger; run `cacheledger restore BACKUP`, "
        "or start a new ledger in another home"
    )


def remember_ledger(home: Home, database: Database) -> dict[str, tuple[str, ...]]:
    """Tells the database the names of the home's new keys, and the home the ledger's name and keys.

    Returns the names of the ledger's keys. An empty database is no ledger yet, so it learns none.
    """
    with database.reading() as connection:
        if not logs.heads(connection):
            return {}
        ledger, known = checkpoints.ledger_name(connection), key_names.read(connection)
        signers = {each.public for each in checkpoints.published_keys(connection)}
        lost = () if home.record_file.exists() else _lost_before_upgrade(home, connection, known)
    new = {each: names for each in get_args(KeyPurpose) if (names := _new_names(home, each, known))}
    # Only a home that can sign for the ledger says which keys are its own.
    if new and signers & {key.public() for key in _readable_keys(home, "checkpoint")}:
        with database.writing(brief=True) as connection:
            for purpose, names in new.items():
                key_names.add(connection, purpose, names)
            known = key_names.read(connection)

    def learn(record: HomeRecord) -> HomeRecord:
        ledgers = record.ledgers | {_database_id(home, database): ledger}
        return replace(record, keys=record.keys | known, ledgers=ledgers, lost=record.lost or lost)

    home.update_record(learn)
    return known


def current_keys(home: Home, database: Database, purpose: KeyPurpose) -> list[Key]:
    """Raises BadInput unless the home holds the newest key that the ledger knows for this purpose."""
    names = remember_ledger(home, database).get(purpose, ())
    if names and names[-1] not in map(checked_name, home.held_keys(purpose)):
        raise missing_key_error(home, purpose, names[-1])
    return home.keys(purpose)


def _lost_before_upgrade(
    home: Home, connection: Connection, known: dict[str, tuple[str, ...]]
) -> tuple[str, ...]:
    """Version 0.1.0 recorded no key's name, so only what the keys left behind shows that they existed."""
    missing = [
        each for each in get_args(KeyPurpose) if each not in known and not home.key_file(each).exists()
    ]
    if not missing or not home.key_file("checkpoint").exists():
        return ()
    if any(boot.origin == "engine" for boot in boots.read_all(connection)):
        return tuple(missing)  # Issuing an engine's keys makes every other one.
    return tuple(
        each
        for each in missing
        if (each == "pseudonym" and vault.pseudonym_key_names(connection))
        or (each == "control" and any(controls_folder(home).glob("[!.]*")))
    )


def _new_names(home: Home, purpose: KeyPurpose, known: dict[str, tuple[str, ...]]) -> list[str]:
    """The home's keys that follow the ledger's newest. A file that lacks that one is not the ledger's."""
    held = [checked_name(key) for key in _readable_keys(home, purpose)]
    if purpose not in known:
        return held
    newest = known[purpose][-1]
    return held[held.index(newest) + 1 :] if newest in held else []


def _readable_keys(home: Home, purpose: KeyPurpose) -> list[Key]:
    try:
        return home.held_keys(purpose)
    except BadInput:  # Only what needs this key should fail for it.
        return []


def _database_id(home: Home, database: Database) -> str:
    """The home's own database moves with it, so it is not known by its path."""
    return database.name if home.database_url else ""
