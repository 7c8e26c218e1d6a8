"""The client's entry point: one object for each process, which holds the signing keys."""

import secrets
from pathlib import Path
from typing import Self

from cacheledger.client.connection import LedgerConnection
from cacheledger.client.conversation import Conversation
from cacheledger.client.segments import validate_encodable
from cacheledger.core.context import Context
from cacheledger.home import Home


class Application:
    """Starts conversations and signs contexts. It is safe to share between threads.

    `keys` is a file from `cacheledger keys application`, and defaults to CACHELEDGER_APPLICATION_KEYS. With
    neither, the keys come from the folder `home`, which defaults to CACHELEDGER_HOME.
    """

    def __init__(self, *, keys: str | Path | None = None, home: str | Path | None = None) -> None:
        folder = Path(home) if home else None
        self._connection = LedgerConnection(Home.from_environment(folder), Path(keys) if keys else None)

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
        conversation_id = secrets.token_hex(12) if id is None else id
        context = Context(entity, project, user, conversation_id, agent=agent, population=population)
        return Conversation(self._connection, validate_encodable(context, Context, "the context"))

    def sign(self, context: Context) -> dict[str, str]:
        """Returns the HTTP headers that carry this context to an engine. They are valid for 15 minutes.

        This is for a gateway, which forwards requests that it did not compose. It needs no policy and makes
        no request. Raises BadInput for a context that an engine could not read.
        """
        return self._connection.headers(context)

    def close(self) -> None:
        """Stops the thread that receives the policy and controls."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
