"""An application may have modules of its own with the names of our other top-level packages."""

import subprocess
import sys

from ledger.services.controls.publisher import publish_controls
from tests.support.events import POLICY

APPLICATION = """
import importlib.util, pathlib, sys
from cacheledger import *

with Application(home=sys.argv[1]) as app:
    chat = app.conversation("alpha", user="ana")
    segments = [Segment("user", "Where is it?")]
    print(*chat.prompt(segments)["extra_headers"], *app.sign(Context("alpha")))
    print(chat.decide(segments, engine="dubai", model="m").outcome)
print(*(pathlib.Path(importlib.util.find_spec(name).origin).name for name in sys.argv[2:]))
"""
NAMES = ("ingest", "ledger", "dashboards")


def test_the_client_signs_and_previews_beside_the_applications_own_modules(ledger, tmp_path):
    ledger.apply_policy(POLICY, "policy", "ana")
    publish_controls(ledger)
    folder = tmp_path / "application"
    folder.mkdir()
    for name in NAMES:  # No `except` can hide this exit.
        (folder / f"{name}.py").write_text(f"import os; os.write(2, b'{name}.py was run'); os._exit(3)")
    (folder / "main.py").write_text(APPLICATION)

    command = [sys.executable, "main.py", ledger.home.folder, *NAMES]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "X-Cache-Context X-Request-Id-Cache-Context X-SMG-Routing-Key "
        "X-Cache-Context X-Request-Id-Cache-Context",
        "cached",
        "ingest.py ledger.py dashboards.py",  # An import of these names would have found the files.
    ]
