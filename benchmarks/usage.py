"""Times `cacheledger import usage` on a generated file, including the process's start-up."""

import json
import random
import resource
import subprocess
import sys
import time
from pathlib import Path

MODELS = ("claude-sonnet-4-5", "claude-haiku-4-5", "claude-opus-4-1")
JULY_S = 1_782_864_000


def generate(path: Path, records: int) -> None:
    rng = random.Random(1)
    with path.open("w") as file:
        for number in range(records):
            written = rng.choice((0, 0, rng.randrange(1024, 20_000)))
            usage = {
                "input_tokens": rng.randrange(1, 3000),
                "cache_read_input_tokens": rng.randrange(50_000),
                "cache_creation_input_tokens": written,
                "cache_creation": {"ephemeral_5m_input_tokens": written, "ephemeral_1h_input_tokens": 0},
                "output_tokens": rng.randrange(1000),
                "service_tier": "standard",
            }
            body = {
                "id": f"msg_{number:024d}",
                "timestamp": JULY_S + number * 30 * 86_400 // records,
                "entity": f"entity-{rng.randrange(20)}",
                "model": rng.choice(MODELS),
                "content": [{"type": "text", "text": "word " * 100}],
                "usage": usage,
            }
            file.write(json.dumps(body) + "\n")


def run(folder: Path, records: int = 300_000) -> None:
    path = Path(folder, "usage.jsonl")
    generate(path, records)
    command = [
        sys.executable,
        "-m",
        "cacheledger",
        "--home",
        f"{folder}/home",
        "import",
        "usage",
        str(path),
    ]
    for name, counted in (("first import", "added"), ("the same file again", "repeats")):
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        result = json.loads(subprocess.check_output([*command, "--format", "anthropic", "--json"]))
        wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        assert result[counted] == records
        print(
            f"{name}: {records / wall:,.0f} records/s, {records / cpu:,.0f} per second of CPU, "
            f"peak so far {after.ru_maxrss // 1024} MB"
        )
