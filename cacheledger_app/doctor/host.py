"""Checks the home folder, its key files and its spool."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from cacheledger.clock import Clock
from cacheledger.core.keys import KeyPurpose
from cacheledger.home import Home
from cacheledger.key_files import read_keys
from cacheledger.transport.emitter import SPOOL_BYTES
from cacheledger.transport.spool import layout
from cacheledger_app.doctor.results import CheckResult, abbreviate_list

STUCK_S = 60
NEARLY_FULL = 0.9


def check_home(home: Home) -> Iterator[CheckResult]:
    nearest = next(each for each in (home.folder, *home.folder.parents) if each.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        advice = "Set CACHELEDGER_HOME to a folder that this user owns."
        yield CheckResult("home", "fault", f"{nearest} is not a folder that this user can write to.", advice)
        return
    free = shutil.disk_usage(nearest).free
    found = f"{home.folder} has {free / 2**30:,.1f} GiB free."
    if free >= SPOOL_BYTES:
        yield CheckResult("home", "ok", found)
    else:
        advice = "Free some space: the spool alone may take 1 GiB, and a full disk drops events."
        yield CheckResult("home", "warning" if free else "fault", found, advice)


def check_keys(home: Home) -> Iterator[CheckResult]:
    held = [path for purpose in get_args(KeyPurpose) if (path := home.key_file(purpose)).exists()]
    for path in held:
        read_keys(path)
    if exposed := [path.name for path in held if path.stat().st_mode & 0o007]:
        advice = f"Run `chmod o= {held[0].parent}/*.json`, and rotate any key that may have been read."
        yield CheckResult(
            "keys", "warning", f"The modes of {abbreviate_list(exposed)} let any user read them.", advice
        )
    elif held:
        yield CheckResult("keys", "ok", f"This host holds {', '.join(path.stem for path in held)}.")


def check_spool(home: Home, clock: Clock) -> Iterator[CheckResult]:
    """Spool files are deleted within seconds of being read, so an old file means that nothing reads them."""
    now_s = clock.now_ms() / 1000
    size, oldest = layout.size_bytes(home.spool), now_s
    for stream in layout.list_streams(home.spool):
        for file in layout.list_files(stream):
            with suppress(FileNotFoundError):
                if file.size:
                    oldest = min(oldest, (stream / file.name).stat().st_mtime)
    found = f"It holds {size / 2**20:,.1f} MiB of {SPOOL_BYTES / 2**20:,.0f}"
    advice = (
        "Check that Kafka answers and that an engine is running here: its tracker forwards the spool."
        if home.kafka_url
        else "Run `cacheledger consume` on this host."
    )
    if size >= NEARLY_FULL * SPOOL_BYTES:
        yield CheckResult("spool", "fault", f"{found}. When it is full, events are dropped.", advice)
    elif (waited_s := now_s - oldest) > STUCK_S:
        yield CheckResult(
            "spool", "warning", f"{found}, and events have waited for {waited_s:,.0f} s.", advice
        )
    else:
        yield CheckResult("spool", "ok", f"{found}.")
