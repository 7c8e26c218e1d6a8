"""`sglang.Engine`, which has no HTTP server and so no contexts."""

import json
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from cacheledger.core.events import EngineStop, Exposure, Hit, Store
from cacheledger.home import Home
from tests.conformance.rig import ENGINE, Rig
from tests.support import sglang, tiers

pytestmark = pytest.mark.sglang


@pytest.mark.parametrize(("mode", "cached"), [("observe", 39), ("enforce", 0)])
def test_each_request_is_recorded_as_unlabelled_and_nothing_is_public(tmp_path, mode, cached):
    tiers.require("sglang", sglang.installed(), sglang.HOW_TO_GET)
    (home := Home(tmp_path / "home")).make()
    done = subprocess.run(
        [sglang.PYTHON, Path(__file__).with_name("offline_engine.py"), sglang.MODEL],
        env=sglang.environment(
            CACHELEDGER_HOME=home.folder, CACHELEDGER_ENGINE=ENGINE, CACHELEDGER_MODE=mode
        ),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0 and "cacheledger: fault" not in done.stderr, done.stderr[-3000:]
    answers = json.loads(done.stdout.splitlines()[-1])
    assert [each["cached_tokens"] for each in answers] == [0, cached]

    rig = Rig(home, None)
    with closing(rig.source):
        hits = [rig.hit(each["id"]) for each in answers]
        assert hits == rig.read(Hit) and len(rig.read(EngineStop)) == 1
        assert [(hit.cached_tokens, hit.output_tokens, hit.caller.entity) for hit in hits] == [
            (0, 8, None),
            (cached, 8, None),
        ]
        assert sum(each.tokens for each in rig.read(Exposure)) == cached
        stores = rig.read(Store)
        assert bool(stores) == bool(cached) and not any(each.labels.public for each in stores)
