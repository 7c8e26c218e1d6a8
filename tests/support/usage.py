"""Generated usage bodies, and their import through the command."""

import json

from tests.support.command import answer

JUNE = "2025-06-15T12:00:00Z"


def anthropic_body(input=100, output=10, usage=None, **beside):
    body = {"model": "claude-3-7-sonnet-20250219", "timestamp": JUNE} | beside
    return body | {"usage": {"input_tokens": input, "output_tokens": output} | (usage or {})}


def save_bodies(folder, *bodies, name="usage.jsonl"):
    path = folder / name
    path.write_text("".join(json.dumps(body) + "\n" for body in bodies))
    return path


def import_file(home, path, format="anthropic", *options):
    return answer(home, "import", "usage", path, "--format", format, *options)


def summary(home):
    return answer(home, "report", "summary")
