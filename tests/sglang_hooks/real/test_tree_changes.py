"""The tree watcher on SGLang's real trees, with their KV events as the oracle."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support import sglang, tiers

pytestmark = pytest.mark.sglang


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    tiers.require("sglang", sglang.installed(), sglang.HOW_TO_GET)
    folder = tmp_path_factory.mktemp("tree-changes")
    done = subprocess.run(
        [sglang.PYTHON, Path(__file__).with_name("tree_changes.py"), folder / "results.json"],
        env=sglang.environment(CACHELEDGER_HOME=folder, CACHELEDGER_ENGINE="test"),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("backend", ["rust", "python"])
@pytest.mark.parametrize("tree", ["plain 1", "plain 4", "bigram 1", "bigram 4", "window 1", "recurrent 1"])
def test_watching_the_tree_gives_the_same_ledger_as_its_kv_events(results, backend, tree):
    counts = results["counts"][f"{backend} {tree}"]
    assert all(counts.get(kind, 0) >= 5 for kind in ("Store", "Exposure", "pressure", "purge", "flush")), (
        counts
    )


def test_kv_events_are_turned_on_only_where_the_tree_cannot_be_watched(results):
    assert [cache for cache, needed in results["needed"].items() if needed] == [
        "only window layers",
        "host tier",
    ]


def test_state_that_leaves_by_an_unwatched_way_is_counted_as_a_loss_once(results):
    assert results["faults"] == 1
