"""The pipe to the tracker, and the guard around every hook."""

import sys
import time

import pytest

from cacheledger.core.events import CacheContract
from cacheledger.engine.hooks import Hook
from cacheledger.engine.messages import MessagesLost, PagesCopied, ReplicaStarted, decode_messages
from cacheledger.engine.scheduler.tracker_pipe import TrackerPipe
from cacheledger.engine.settings import read_settings
from tests.support.engine_server import USER_FILES
from tests.support.servers import wait_until

STARTED = ReplicaStarted(0, CacheContract("m"), [], [])
SLOW_READER = """
import pathlib, sys, time
folder = pathlib.Path(sys.argv[1])
while not (folder / "go").exists():
    time.sleep(0.01)
(folder / "draft").write_bytes(sys.stdin.buffer.read())
(folder / "draft").rename(folder / "read")
"""


def test_a_stalled_tracker_never_stalls_the_scheduler_and_every_dropped_message_is_counted(tmp_path):
    pipe = TrackerPipe(
        STARTED, lambda: [7], [sys.executable, "-c", SLOW_READER, tmp_path], max_backlog_bytes=100_000
    )
    for n in range(500):
        pipe.send(PagesCopied(n, [2**60] * 1000, "host"))
    (tmp_path / "go").touch()
    pipe.close(30)
    wait_until((tmp_path / "read").exists, "the reader")

    started, *kept, lost = decode_messages(bytearray((tmp_path / "read").read_bytes()))
    assert started == STARTED
    assert [each.at for each in kept] == list(range(len(kept)))
    assert isinstance(lost, MessagesLost) and lost.since <= time.time() * 1000
    assert (lost.count, lost.reason, lost.running) == (500 - len(kept), "hand-off full", [7])
    assert lost.count > 300


def test_the_tracker_imports_nothing_from_the_engines_working_directory(tmp_path, monkeypatch):
    for name in (*USER_FILES, "cacheledger.py", "msgspec.py"):
        (tmp_path / name).write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CACHELEDGER_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CACHELEDGER_ENGINE", "test")
    spool = read_settings().spool

    TrackerPipe(STARTED, list).close()

    assert wait_until(lambda: any(path.is_file() for path in spool.rglob("*")), "the start event", 30)


def test_waiting_for_the_tracker_tells_a_running_one_from_one_that_exited(tmp_path, monkeypatch):
    monkeypatch.setenv("CACHELEDGER_HOME", str(tmp_path))
    monkeypatch.setenv("CACHELEDGER_ENGINE", "test")
    running = TrackerPipe(STARTED, list)
    running.wait_until_ready()
    assert running.read_commands() == [] and running.command_pipe is not None
    running.close()

    monkeypatch.setenv("CACHELEDGER_ENGINE_KEYS", str(tmp_path / "missing.json"))
    broken = TrackerPipe(STARTED, list)
    with pytest.raises(ChildProcessError, match="the tracker process exited"):
        broken.wait_until_ready()
    broken.close(0)


def test_a_fault_in_a_start_up_hook_stops_an_enforcing_engine_but_not_an_observing_one(monkeypatch, caplog):
    hook = Hook("a.target", before=len, at_startup=True)
    monkeypatch.setenv("CACHELEDGER_MODE", "observe")
    assert hook(str, None) == "None"
    assert "the hook on a.target failed: TypeError" in caplog.text and "may be incomplete" in caplog.text

    monkeypatch.setenv("CACHELEDGER_MODE", "enforce")
    with pytest.raises(SystemExit):
        hook(str, None)


def test_a_fault_in_a_hook_is_counted_and_neither_reaches_sglang_nor_quotes_content(caplog):
    def broken(text):
        raise ValueError(text)

    faults = []
    hook = Hook("a.target", before=broken, after=broken, on_fault=lambda: faults.append(1))
    assert hook(str.upper, "my pin") == "MY PIN"
    assert len(faults) == 2
    assert "ValueError" in caplog.text and "pin" not in caplog.text
