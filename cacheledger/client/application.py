"""The way in: one object for a process, which holds the keys."""

import secrets
from pathlib import Path
from typing import Self

from cacheledger.client.connection import LedgerConnection
from cacheledger.client.conversation import Conversation
from cacheledger.client.segments import validate_encodable
from cacheledger.core.context import Context
from cacheledger.home import Home


class Application:
    """Safe to share between threads.

    `keys` is a file from `cacheledger keys application`, by default CACHELEDGER_APPLICATION_KEYS. With
    neither, the keys come from `home`, by default CACHELEDGER_HOME.
    """

    def __init__(self, *, keys: str | Path | None = None, home: str | Path | None = None) -> None:
        folder = Path(home) if home else None
        self._trust = LedgerConnection(Home.from_environment(folder), Path(keys) if keys else None)

    def conversation(
        self,
        entity: str,
        *,
        user: str | None = None,
        project: str | None = None,
        agent: str | None = None,
        population: str | None = None,
        id: str | None = None,
    ) -> Conversation:
        """Starts a conversation or, given its `id`, continues one."""
        name = secrets.token_hex(12) if id is None else id
        context = Context(entity, project, user, name, agent=agent, population=population)
        return Conversation(self._trust, validate_encodable(context, Context, "the context"))

    def close(self) -> None:
        """Stops following the policy."""
        self._trust.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
