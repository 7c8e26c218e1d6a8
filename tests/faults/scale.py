"""How much of the fault suite runs: a quick share by default, and all of it under `make faults`."""

import os

ALL = os.environ.get("CACHELEDGER_FAULTS") == "all"
SEED = int(os.environ.get("CACHELEDGER_FAULTS_SEED") or 1)
