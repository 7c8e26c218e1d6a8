"""Initialises a ledger's keys, issues them to engines, applications and dashboards, and rotates them.

Issuing takes a home and not a ledger, because it needs no database.
"""

from pathlib import Path
from typing import NamedTuple, get_args

import msgspec

from cacheledger.core.entries import PolicyApplied, SigningKeyAdded
from cacheledger.core.errors import BadInput
from cacheledger.core.events import Name
from cacheledger.core.keys import KeyPurpose
from cacheledger.files import write_private
from cacheledger.home import Home
from cacheledger.home_record import checked_name
from ledger.access import Principal
from ledger.known_keys import remember_ledger
from ledger.ledger import Ledger
from ledger.store import key_names

_DASHBOARD_KEYS: tuple[KeyPurpose, ...] = ("batch", "pseudonym", "checkpoint")
"""To import usage, to look people up and erase them, and to seal evidence packs."""


class InitResult(NamedTuple):
    has_policy: bool


class KeyRotation(NamedTuple):
    key_name: str
    reissue_to_engines: bool
    """Whether engines' key files are now out of date. If not, only other hosts' keys folders are."""
    reissue_to_applications: bool


def init_ledger(ledger: Ledger, principal: Principal) -> InitResult:
    """Makes the keys that the ledger has never had, and publishes the signing key. It is safe to repeat."""
    principal.require("operate", None)
    if ledger.admin_actions(SigningKeyAdded) and not ledger.has_signing_key():
        raise BadInput(f"this ledger already has keys; copy their folder into {ledger.home.folder}")
    ledger.sign()
    for purpose in get_args(KeyPurpose):
        ledger.current_keys(purpose)
    remember_ledger(ledger.home, ledger.database)
    return InitResult(has_policy=bool(ledger.admin_actions(PolicyApplied)))


def issue_engine_keys(home: Home, principal: Principal, engine: str, path: Path) -> None:
    """Writes one engine's key file. Its keys cannot sign contexts, controls or checkpoints."""
    principal.require("operate", None)
    try:
        msgspec.convert(engine, Name)
    except msgspec.ValidationError:
        raise BadInput("an engine's name has 1 to 256 characters") from None
    _record_keys_of_older_home(home)
    try:
        write_private(path, msgspec.json.encode(home.engine_keys(engine)))
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def issue_application_keys(home: Home, principal: Principal, path: Path) -> None:
    """Writes an application's key file. Its holder can sign a context for any entity."""
    principal.require("operate", None)
    _record_keys_of_older_home(home)
    try:
        write_private(path, msgspec.json.encode(home.application_keys()))
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def issue_dashboard_keys(home: Home, principal: Principal, folder: Path) -> None:
    """Copies the keys that the pages need into the dashboards' home. None signs a context or a control."""
    principal.require("operate", None)
    if not home.key_file("checkpoint").exists():
        raise BadInput(f"{home.folder} has no signing key; run this on a consumer's host, after `init`")
    _record_keys_of_older_home(home)
    theirs, issued = Home(folder), {purpose: home.keys(purpose) for purpose in _DASHBOARD_KEYS}
    for purpose, keys in issued.items():
        if (held := theirs.held_keys(purpose)) and held[-1] not in keys:
            raise BadInput(f"{theirs.key_file(purpose)} holds a key that this home lacks; move it away first")
    theirs.make()
    try:
        theirs.key_file("checkpoint").parent.mkdir(mode=0o700, exist_ok=True)
        for purpose, keys in issued.items():
            write_private(theirs.key_file(purpose), msgspec.json.encode(keys))
    except OSError as error:
        raise BadInput(f"cannot write to {folder}: {error.strerror}") from None


def rotate_key(
    ledger: Ledger, principal: Principal, purpose: KeyPurpose, *, lost: bool = False
) -> KeyRotation:
    """Makes a new current key. Earlier keys are kept, to read and verify what was made with them.

    With `lost`, it goes on without the current key. Nothing can replace a lost signing key.
    """
    principal.require("operate", None)
    ledger.sign()  # Refuses a home that does not hold this ledger's keys.
    if not lost:
        ledger.current_keys(purpose)
        remember_ledger(ledger.home, ledger.database)  # The last line may have made the first key.
    key = ledger.home.rotate(purpose)
    with ledger.database.writing() as connection:
        key_names.add(connection, purpose, [checked_name(key)])
    ledger.sign(author=principal.author)
    return KeyRotation(key.name, purpose != "checkpoint", purpose in ("context", "control", "pseudonym"))


def _record_keys_of_older_home(home: Home) -> None:
    """In a used home with no record, only the database can tell a lost key from one that was never made."""
    lacks_a_key = not all(home.key_file(each).exists() for each in get_args(KeyPurpose))
    if lacks_a_key and home.key_file("checkpoint").exists() and not home.record_file.exists():
        with Ledger(home):
            pass
