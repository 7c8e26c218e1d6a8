"""Hands a request's body to an importer, which reads files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import Depends, Query, Request

from cacheledger.core.errors import BadInput
from cacheledger_app.api.routing import BINARY, binary_content

FILE_BODY = {"requestBody": {"required": True, **binary_content(BINARY)}}
FileName = Annotated[
    str,
    Query(pattern=r"^[A-Za-z0-9][A-Za-z0-9._ -]{0,99}$", description="The file's name, which is recorded."),
]


async def _content(request: Request) -> bytes:
    return await request.body()


RawBody = Annotated[bytes, Depends(_content)]


@contextmanager
def body_as_file(name: str, content: bytes) -> Iterator[Path]:
    """The file is deleted afterwards. An error names it without its folder."""
    with TemporaryDirectory(prefix="cacheledger-") as folder:
        (path := Path(folder, name)).write_bytes(content)
        try:
            yield path
        except BadInput as error:
            error.args = (str(error).replace(f"{folder}/", ""),)
            raise
