"""The address on which a metrics endpoint listens.

It is separate from `endpoint` because, in SGLang's processes, SGLang must be the first to import
prometheus_client.
"""

import re
from typing import NamedTuple

from cacheledger.core.errors import BadInput

MAX_PORT = 65_535
_HOST_NAME = r"(?:[A-Za-z0-9_-]{1,63}\.){0,15}[A-Za-z0-9_-]{1,63}"
_ADDRESS = re.compile(rf"(?:(?:\[([0-9A-Fa-f:.]{{2,45}})\]|({_HOST_NAME})):)?([0-9]{{1,5}})")


class ListenAddress(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, setting: str) -> "ListenAddress":
        """Parses PORT or HOST:PORT. A port alone means loopback. `setting` names the source in errors."""
        found = _ADDRESS.fullmatch(text.strip())
        if not found or not 1 <= int(found[3]) <= MAX_PORT:
            raise BadInput(f"{setting} is {text[:80]!r}; write PORT or HOST:PORT, such as 0.0.0.0:9464")
        return cls(found[1] or found[2] or "127.0.0.1", int(found[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
