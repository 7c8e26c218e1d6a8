"""An open ledger: a home's keys together with its database."""

from typing import Self

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.core.boots import Boot
from cacheledger.core.entries import ADMIN_LOG, ActionT, AdminAction, PolicyApplied
from cacheledger.core.policy.model import PolicyHistory
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.proofs.notes import Verifier
from cacheledger.files import write_private
from cacheledger.home import Home
from ledger.access import SYSTEM
from ledger.store import admin_log, boots, checkpoints, logs
from ledger.store.database import Database


class Ledger:
    """Safe to share between threads. For more than is here, use `ledger.store` on `database`."""

    def __init__(self, home: Home, clock: Clock = SYSTEM_CLOCK) -> None:
        home.make()
        self.home = home
        self.clock = clock
        self.database = Database(home.database)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def sizes(self) -> dict[str, int]:
        with self.database.reading() as connection:
            return {log: tree.size for log, tree in logs.heads(connection).items()}

    def boot(self, boot: str) -> Boot | None:
        with self.database.reading() as connection:
            return boots.read(connection, boot)

    def boots(self) -> list[Boot]:
        with self.database.reading() as connection:
            return boots.read_all(connection)

    def record(self, act: AdminAction, author: str) -> int:
        with self.database.writing() as connection:
            entry = admin_log.record(connection, act, author, self.clock.now_ms())
        self.sign_if_key_present(ADMIN_LOG)
        return entry

    def admin_actions(self, kind: type[ActionT]) -> list[admin_log.RecordedAction[ActionT]]:
        with self.database.reading() as connection:
            return admin_log.read(connection, kind)

    def policies(self) -> PolicyHistory:
        with self.database.reading() as connection:
            return admin_log.policies(connection)

    def apply_policy(self, text: str, source: str, author: str) -> PolicyApplied:
        """Records a new version, unless the newest already says the same. Old verdicts stay as they are."""
        policy, effective = parse_policy(text, source)
        with self.database.writing() as connection:
            admin_log.lock(connection)
            earlier = admin_log.read(connection, PolicyApplied)
            if earlier and parse_policy(earlier[-1].act.text) == (policy, effective):
                return earlier[-1].act
            applied = PolicyApplied(len(earlier) + 1, effective, text)
            admin_log.record(connection, applied, author, self.clock.now_ms())
        write_private(self.home.folder / "policy.toml", text.encode())
        self.sign_if_key_present(ADMIN_LOG)
        return applied

    def sign(self, *only: str, author: str = SYSTEM.author) -> None:
        """Signs a checkpoint of every log, or of those named, that has grown since its last."""
        keys = self.home.keys("checkpoint")
        with self.database.reading() as connection:
            current = [key.public for key in checkpoints.published_keys(connection)[-1:]] == [
                keys[-1].public()
            ]
        if not current:
            with self.database.writing() as connection:
                checkpoints.publish_key(connection, keys, author, self.clock.now_ms())
            only = only and (*only, ADMIN_LOG)
        for log in only or self.sizes():
            with self.database.writing(brief=True) as connection:
                checkpoints.sign(connection, log, keys, self.clock.now_ms())

    def sign_if_key_present(self, *only: str) -> None:
        """A host with no signing key, such as the dashboards', leaves signing to a consumer."""
        if self.database.embedded or self.home.key_file("checkpoint").exists():
            self.sign(*only)

    def verifiers(self) -> list[Verifier]:
        """This home's own keys, the current one last; on a host with none, those that the admin log names."""
        with self.database.reading() as connection:
            if not self.home.key_file("checkpoint").exists():
                return checkpoints.published_keys(connection)
            name = checkpoints.ledger_name(connection)
        return [Verifier(name, key.public()) for key in self.home.keys("checkpoint")]
