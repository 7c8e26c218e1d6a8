"""Reads a request's body within the limits of size and nesting, unpacking it if it is gzip."""

import gzip
import io
import zlib

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

JSON = "application/json"
MAX_BODY_BYTES = 16 * 2**20
MAX_JSON_DEPTH = 64


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def read_body(request: Request) -> bytes:
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in ("identity", "gzip"):
        raise HTTPException(415, "the only Content-Encoding that is accepted is gzip")
    if (declared := request.headers.get("content-length", "")).isdecimal():
        _check_size(int(declared))
    received = bytearray()
    async for chunk in request.stream():
        received += chunk
        _check_size(len(received))
    body = await run_in_threadpool(_unpack, bytes(received)) if encoding == "gzip" else bytes(received)
    if body and media_type(request).endswith(("/json", "+json")):
        await run_in_threadpool(_check_json, body)
    return body


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise HTTPException(413, f"the body is larger than the limit of {MAX_BODY_BYTES:,} bytes")


def _unpack(packed: bytes) -> bytes:
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(MAX_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise HTTPException(400, "the body's gzip data is damaged or cut short") from None
    _check_size(len(body))
    return body


def _check_json(body: bytes) -> None:
    """Stricter than the framework's parser, which lets NaN and half a surrogate pair through."""
    too_deep = HTTPException(400, f"the JSON is nested more than {MAX_JSON_DEPTH} levels deep")
    try:
        level = [msgspec.json.decode(body)]
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None
    for _ in range(MAX_JSON_DEPTH):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [value for each in nested for value in (each.values() if isinstance(each, dict) else each)]
    if any(isinstance(each, dict | list) for each in level):
        raise too_deep
