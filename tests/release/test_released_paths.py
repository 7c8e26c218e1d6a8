"""The imports of version 0.1.0's manual and examples, written as they stood there."""

import subprocess
import sys

from tests.support import events


def test_the_released_example_signs_a_context_and_reads_the_ledger(tmp_path):
    from ingest.consuming.consumer import drain_spool
    from ledger.clock import now_ms
    from ledger.core.context import CONTEXT_HEADER, Context, sign_context
    from ledger.home import Home
    from ledger.ledger import Ledger
    from ledger.reading.reader import Reader

    home = Home(tmp_path / "home")
    token = sign_context(
        Context("bank", project="claims", user="u-1"), home.key("context"), now_ms() + 60_000
    )
    assert (CONTEXT_HEADER, token.count(".")) == ("X-Cache-Context", 2)
    events.spool(home, [events.record(home, [events.hit("one", "bank", prompt=100)])])
    with Ledger(home) as ledger:
        drain_spool(ledger, ledger.home.spool)
        with Reader(ledger) as reader:
            assert reader.rows("SELECT prompt_tokens FROM hits WHERE entity = $id", id="bank") == [
                {"prompt_tokens": 100}
            ]


def test_the_command_runs_beside_files_that_have_our_packages_names(home, tmp_path):
    for name in ("ingest", "ledger", "dashboards"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a file of the user was run')")
    command = [sys.executable, "-m", "cacheledger", "consume", "--once", "--home", home.folder]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "0 events" in done.stdout) == (0, True), done.stderr
