"""An open ledger: a home's keys together with its database."""

import os
from typing import Self

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.core.boots import Boot
from cacheledger.core.entries import ADMIN_LOG, ActionT, AdminAction, PolicyApplied
from cacheledger.core.keys import Key, KeyPurpose
from cacheledger.core.policy.changes import ApprovalRequired
from cacheledger.core.policy.model import PolicyHistory
from cacheledger.core.proofs.notes import Verifier
from cacheledger.files import delete_abandoned_drafts, write_private
from cacheledger.home import Home
from ledger.access import SYSTEM
from ledger.known_keys import current_keys, refuse_emptied_database, remember_ledger
from ledger.store import admin_log, boots, checkpoints, logs
from ledger.store.database import Database
from ledger.store.parsed_policies import ParsedPolicies
from ledger.store.policy_versions import next_version, read_candidate
from ledger.store.storage import open_storage


class Ledger:
    """Safe to share between threads. It checks no rights: commands and pages call `ledger.services`."""

    def __init__(self, home: Home, clock: Clock = SYSTEM_CLOCK, *, restoring: bool = False) -> None:
        """Refuses a database that held this home's ledger and is now empty, unless it is `restoring`."""
        home.make()
        self.home = home
        self.clock = clock
        self.storage = open_storage(home)
        self.database = Database(home.database, self.storage)
        self.parsed_policies = ParsedPolicies(home.parsed_policies)
        self.read_only = self.database.read_only or not os.access(home.folder, os.W_OK)
        try:
            if not restoring:
                refuse_emptied_database(home, self.database)
            if not self.read_only:
                remember_ledger(home, self.database)
                named = (home.folder / name for name in ("keys", "controls", "projections"))
                for folder in (home.folder, *named, home.journal, home.parsed_policies):
                    delete_abandoned_drafts(folder)
        except BaseException:
            self.database.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    @property
    def storage_is_shared(self) -> bool:
        """Whether every host has the same storage. On PostgreSQL with no storage URL, each has its own."""
        return self.database.embedded or self.home.storage_url is not None

    def name(self) -> str:
        """The random name that the ledger got when it was created. Checkpoints and controls carry it."""
        with self.database.reading() as connection:
            return checkpoints.ledger_name(connection)

    def sizes(self) -> dict[str, int]:
        """The number of entries in each log that has any."""
        with self.database.reading() as connection:
            return {log: tree.size for log, tree in logs.heads(connection).items()}

    def boot(self, boot: str) -> Boot | None:
        with self.database.reading() as connection:
            return boots.read(connection, boot)

    def boots(self) -> list[Boot]:
        with self.database.reading() as connection:
            return boots.read_all(connection)

    def record(self, action: AdminAction, author: str) -> int:
        """Appends an action to the admin log, and returns its entry's index."""
        self.check_signing_key()
        with self.database.writing() as connection:
            entry = admin_log.record(connection, action, author, self.clock.now_ms())
        self.sign_if_key_present(ADMIN_LOG)
        return entry

    def admin_actions(self, kind: type[ActionT]) -> list[admin_log.RecordedAction[ActionT]]:
        with self.database.reading() as connection:
            return admin_log.read(connection, kind)

    def policies(self) -> PolicyHistory:
        with self.database.reading() as connection:
            return self.parsed_policies.read(connection)

    def apply_policy(self, text: str, source: str, author: str, based_on: int | None = None) -> PolicyApplied:
        """Records a new version, unless the newest already says the same. Old verdicts stay as they are.

        Raises ApprovalRequired while the policy requires that, and OutdatedPolicy unless `based_on`, if it is
        given, is the newest version.
        """
        candidate = read_candidate(text, source)
        self.check_signing_key()
        with self.database.writing() as connection:
            admin_log.lock(connection)
            history, now = self.parsed_policies.read(connection), self.clock.now_ms()
            if candidate.repeats(history.newest):
                return admin_log.read(connection, PolicyApplied)[-1].act
            if history.requires_approval(now):
                raise ApprovalRequired
            applied = next_version(connection, candidate, based_on, now)
            admin_log.record(connection, applied, author, now)
        self.save_policy_file(applied)
        self.sign_if_key_present(ADMIN_LOG)
        return applied

    def save_policy_file(self, applied: PolicyApplied) -> None:
        """An engine that shares this home reads the file until it receives the signed policy."""
        write_private(self.home.folder / "policy.toml", applied.text_for_engines.encode())

    def sign(self, *only: str, author: str = SYSTEM.author) -> None:
        """Signs a checkpoint for each log that has grown: the logs named, or by default all of them."""
        keys = self.home.keys("checkpoint")
        with self.database.reading() as connection:
            published = checkpoints.published_keys(connection)
        if not published or published[-1].public != keys[-1].public():
            with self.database.writing() as connection:
                checkpoints.publish_key(connection, keys, author, self.clock.now_ms())
            remember_ledger(self.home, self.database)
            if only:
                only = (*only, ADMIN_LOG)
        for log in only or self.sizes():
            with self.database.writing(brief=True) as connection:
                checkpoints.sign(connection, log, keys, self.clock.now_ms())

    def current_keys(self, purpose: KeyPurpose) -> list[Key]:
        """As `Home.keys`, but also refuses a key file from before the last rotation on another host."""
        return current_keys(self.home, self.database, purpose)

    def can_use_key(self, purpose: KeyPurpose) -> bool:
        """Whether this host has the key, or may make it. One made here would match no remote engine's."""
        return self.home.key_file(purpose).exists() or (
            self.database.embedded and self.home.kafka_url is None
        )

    def has_signing_key(self) -> bool:
        return self.home.key_file("checkpoint").exists()

    def check_signing_key(self) -> None:
        """Call it before recording an action, so that a missing key refuses it and does not follow it."""
        if self.database.embedded or self.has_signing_key():
            self.home.keys("checkpoint")

    def sign_if_key_present(self, *only: str) -> None:
        """A host with no signing key, such as the dashboards', leaves signing to a consumer."""
        if self.database.embedded or self.has_signing_key():
            self.sign(*only)

    def verifiers(self) -> list[Verifier]:
        """This home's checkpoint keys, the current one last. If it has none, those in the admin log."""
        if self.has_signing_key():
            name = self.name()
            return [Verifier(name, key.public()) for key in self.home.held_keys("checkpoint")]
        with self.database.reading() as connection:
            return checkpoints.published_keys(connection)

    def batch_keys(self) -> dict[str, Key]:
        """The master keys that authenticate engines' batches, by name.

        Any that the home holds will do, since a batch that none of them authenticates is never lost silently.
        """
        return {key.name: key for key in self.home.held_keys("batch") or self.home.keys("batch")}
