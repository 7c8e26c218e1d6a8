"""The plugin's cost in each mode, beside SGLang's own work on the same 4,096-token requests.

The measuring is done by `benchmarks.in_sglang`, under the Python of SGLang's environment.
"""

import subprocess
from pathlib import Path

from tests.support import sglang


def run(scratch: Path) -> None:
    if not sglang.installed():
        print(f"skipped, since SGLang is not installed: {sglang.HOW_TO_GET}")
        return
    environment = sglang.environment(
        CACHELEDGER_HOME=scratch, CACHELEDGER_ENGINE="bench", CACHELEDGER_MODE="enforce"
    )
    subprocess.run([sglang.PYTHON, "-W", "ignore", "-m", "benchmarks.in_sglang"], env=environment, check=True)
