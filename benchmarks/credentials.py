"""Times the credential scan on the Python standard library's source, and on worst-case text."""

import random
import re
import statistics
import sysconfig
from functools import partial
from pathlib import Path

from benchmarks.timing import wall_seconds
from cacheledger.core.credentials import find_credentials

PROMPT_CHARS = 16_384
SLOW_PATTERNS = (
    "a",
    " ",
    "sk-",
    "eyJ",
    "eyJa.a ",
    "//",
    "://a:",
    "aws key ",
    "password=",
    "pwd=aaaaaaaa ",
    "xoxb-1-",
)


def run(scratch: Path) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    files = [f for f in sorted(library.rglob("*.py")) if not {"test", "site-packages"} & set(f.parts)]
    source = "".join(file.read_text("utf-8", "replace") for file in files)
    prompts = [source[at : at + PROMPT_CHARS] for at in range(0, len(source), PROMPT_CHARS)]
    scans = sorted(wall_seconds(partial(find_credentials, prompt)) for prompt in prompts)
    splits = [wall_seconds(partial(re.findall, r"\w+", prompt)) for prompt in prompts]
    median = statistics.median(scans)
    print(f"{len(prompts)} prompts of 16 KB: {sum(bool(find_credentials(p)) for p in prompts)} flagged")
    print(f"median {median * 1e6:.0f} us, p99 {scans[len(scans) * 99 // 100] * 1e6:.0f} us")
    print(f"{median / statistics.median(splits):.2f} times the cost of splitting the text into words")
    texts = {repr(unit): unit * (64 * PROMPT_CHARS // len(unit)) for unit in SLOW_PATTERNS}
    pieces = (*SLOW_PATTERNS, "M", "N", "0", ".", "aws", "key", "AC", "'")
    texts["mixed"] = "".join(random.Random(0).choices(pieces, k=20 * PROMPT_CHARS))
    for name, text in texts.items():
        short, long = (
            wall_seconds(partial(find_credentials, text[:size])) for size in (PROMPT_CHARS, 64 * PROMPT_CHARS)
        )
        print(f"{name:16} 16 KB {short * 1e3:6.2f} ms, 1 MB {long * 1e3:7.1f} ms")
