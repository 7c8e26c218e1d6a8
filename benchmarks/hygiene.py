"""What each hygiene step does to the test model's answers, on generated cases. It starts SGLang."""

import random
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from openai import OpenAI

from cacheledger import Application, Hygiene, Segment
from tests.conformance.rig import GULF, enforcing_server

CASES = 8
SYSTEM = Segment("system", "Answer in one word.", scope="public")
OBJECTS = ["boat", "door", "kite", "lamp", "truck", "chair", "tent", "flag"]
COLOURS = ["red", "blue", "green", "yellow", "purple", "orange", "black", "white"]


def run(scratch: Path) -> None:
    with enforcing_server(scratch) as rig:
        measure(rig.server.url, rig.home.folder)


def measure(url: str, home: Path, seeds: Iterable[int] = range(CASES)) -> None:
    openai = OpenAI(base_url=f"{url}/v1", api_key="unused")
    counts: dict[str, Counter[str]] = {}
    with Application(home=home) as app:
        for seed in seeds:
            rng = random.Random(seed)
            objects, colours = rng.sample(OBJECTS, 3), rng.sample(COLOURS, 3)
            facts = [Segment("document", f"The {t} is {c}.") for t, c in zip(objects, colours, strict=True)]
            shuffled = rng.sample(facts, len(facts))
            turn = Segment("user", f"What colour is the {objects[0]}?")
            chat = app.conversation(GULF, user=f"case-{seed}")
            hygiene = Hygiene(chat, openai, model="smol")
            contexts_by_step = {
                "none": shuffled,
                "commit": [hygiene.commit(shuffled, max_tokens=24)],
                "relevance gate": hygiene.relevant(shuffled, turn, keep=1).kept,
                "agreement check": hygiene.agreeing(shuffled, turn, before=[SYSTEM], max_tokens=8).kept,
                "random drop": hygiene.drop(shuffled, fraction=1 / 3, seed=seed).kept,
            }
            for step, kept in contexts_by_step.items():
                prompt = chat.prompt([SYSTEM, *kept, turn])
                answer = openai.chat.completions.create(model="smol", max_tokens=8, temperature=0, **prompt)
                text = (answer.choices[0].message.content or "").lower()
                counts.setdefault(step, Counter()).update(
                    cases=1,
                    fact_kept=int(any(colours[0] in each.text.lower() for each in kept)),
                    right=int(colours[0] in text),
                    stale=int(any(colour in text for colour in colours[1:])),
                    prompt_tokens=answer.usage.prompt_tokens,
                )
    for step, count in counts.items():
        print(f"{step:16}", *(f"{name} {value}" for name, value in count.items()))
