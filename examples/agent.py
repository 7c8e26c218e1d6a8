"""A claims agent that labels its prompts, asks policy first, keeps its context clean and reports outcomes.

    python examples/agent.py http://127.0.0.1:30000/v1 --model MODEL --engine dubai-1 --entity gulf-bank

The documents and the claim are made up.
"""

import argparse

from openai import OpenAI

from cacheledger import Application, Hygiene, Segment

SYSTEM = Segment("system", "You help customers with insurance claims. Answer briefly.", scope="public")
LIBRARY = {
    "water": "Water damage from a burst pipe is covered by the home policy, up to 5,000 dirhams.",
    "travel": "Lost luggage on a flight must be reported to the airline within seven days.",
    "motor": "A cracked car windscreen is replaced once a year at no charge.",
}
QUESTIONS = ["Is water damage from a burst pipe covered?", "What is the status of my claim?"]


def look_up_claim(user: str) -> Segment:
    text = "Claim 4711, for a burst pipe, is open. An assessor's report is missing."
    return Segment("tool_output", text, subjects=(user,))


def run(url: str, model: str, engine: str, entity: str, user: str = "user-17") -> None:
    openai = OpenAI(base_url=url, api_key="unused")
    with Application() as app:
        chat = app.conversation(entity, user=user, project="claims", agent="claims-agent")
        hygiene = Hygiene(chat, openai, model=model)
        documents = [Segment("document", text, document=name, version="1") for name, text in LIBRARY.items()]
        memory: list[Segment] = []

        for text in QUESTIONS:
            chat.next_turn()
            question = Segment("user", text)
            relevant = hygiene.relevant(documents, question, keep=1).kept
            segments = [SYSTEM, *relevant, *memory, question]

            decision = chat.decide(segments, engine=engine, model=model)
            if decision.outcome == "refused":
                raise SystemExit(decision.explanation[-1])
            answer = openai.chat.completions.create(model=model, max_tokens=16, **chat.prompt(segments))
            print(answer.id, decision.outcome, repr(answer.choices[0].message.content))

            if not memory:
                claim = look_up_claim(user)
                chat.report("tool_call", answer.id)
                memory = [hygiene.commit([*relevant, claim], max_tokens=16)]

        chat.report("escalation", answer.id)  # A person has to ask for the missing report.
        chat.flush(openai, model=model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("url")
    for name in ("--model", "--engine", "--entity"):
        parser.add_argument(name, required=True)
    run(**vars(parser.parse_args()))
