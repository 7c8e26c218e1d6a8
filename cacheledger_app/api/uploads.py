"""What a route declares to take a file as its body."""

from typing import Annotated

from fastapi import Depends, Query, Request

from cacheledger_app.api.routing import BINARY, binary_content

FILE_BODY = {"requestBody": {"required": True, **binary_content(BINARY)}}
FileName = Annotated[
    str,
    Query(pattern=r"^[A-Za-z0-9][A-Za-z0-9._ -]{0,99}$", description="The file's name, which is recorded."),
]


async def _content(request: Request) -> bytes:
    return await request.body()


RawBody = Annotated[bytes, Depends(_content)]
