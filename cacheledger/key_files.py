"""Reads the key files of a home, an engine and an application. No error quotes their content."""

from pathlib import Path
from typing import TypeVar

import msgspec

from cacheledger.core.errors import BadInput
from cacheledger.core.keys import ApplicationKeys, EngineKeys, Key
from cacheledger.files import read_bytes

T = TypeVar("T")


def read_keys(path: Path) -> list[Key]:
    keys = _decode_key_file(path, list[Key], "the key file")
    if not keys or any(len(key.secret) != 32 for key in keys):
        raise BadInput(f"{path} is not a cacheledger key file")
    return keys


def read_engine_keys(path: Path) -> EngineKeys:
    return _read_issued_keys(path, EngineKeys, "engine")


def read_application_keys(path: Path) -> ApplicationKeys:
    return _read_issued_keys(path, ApplicationKeys, "application")


def _read_issued_keys(path: Path, kind: type[T], holder: str) -> T:
    keys = _decode_key_file(path, kind, f"the {holder}'s key file")
    if keys is None:
        raise BadInput(f"{path} is not an {holder}'s key file; make one with `cacheledger keys {holder}`")
    return keys


def _decode_key_file(path: Path, kind: type[T], name: str) -> T | None:
    """Returns None if the file holds something other than `kind`."""
    try:
        return msgspec.json.decode(read_bytes(path).decode("utf-8-sig"), type=kind)
    except OSError as error:
        raise BadInput(f"cannot read {name} {path}: {error.strerror}") from None
    except UnicodeError:
        raise BadInput(f"cannot read {name} {path}: it is not UTF-8 text") from None
    except (msgspec.DecodeError, RecursionError):
        return None
