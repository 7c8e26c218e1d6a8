"""The keys of what each command prints with --json, read off its answer on the first frozen ledger."""

import json
import shlex
import shutil
from dataclasses import replace
from unittest import mock

from cacheledger.core.probes import ProbeRecorded
from cacheledger.home import Home
from cacheledger_app.cli import output
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.reports.contracts.probes import probe_result
from ledger.reports.export import to_json
from tests.release.freezing import FROZEN
from tests.support import usage
from tests.support.clock import clock_at
from tests.support.command import answer, run

AN_HOUR_LATER = "2026-03-10T13:00:00Z"

# Every other command with --json runs with no arguments. An empty string here is such a run too.
ARGUMENTS = {
    "api-keys create": ["--entity marsa"],
    "api-keys revoke": ["{key}"],
    "api-tokens issue": ["nightly --right finance --entity marsa"],
    "bridge": ["--prompt-tokens 1"],
    "case show": ["{case}"],
    "close": ["2026-02"],
    "contract compare": ["r1 r2"],
    "controls": ["", "{switch}", "{purge}"],
    "deposit": ["{folder}/deposits"],
    "entry": ["1"],
    "erase": [
        "--entity marsa --person user-13 --dry-run",
        "--entity marsa --person user-13 --reason why --wait 0",
    ],
    "flush": ["--all --reason why"],
    "hold lift": ["{hold} --reason why"],
    "hold place": ["--entity nakheel --reason why"],
    "import usage": ["{usage} --format anthropic"],
    "incident": ["--request lost-salt-1"],
    "lineage": ["lost-salt-2"],
    "pack": ["--entity marsa --out {folder}/another"],
    "policy check": ["{folder}/home/policy.toml"],
    "policy dry-run": ["{folder}/home/policy.toml"],
    "prove": ["1"],
    "public-prompts add": ["{prompt}"],
    "public-prompts remove": ["prompt"],
    "purge": ["--entity qanat --reason why"],
    "query": ["'SELECT count(*) AS requests FROM requests'"],
    "reconcile": ["--month 2026-03 --total '1.00 USD' --provider anthropic"],
    "replay": ["{trace} --format mooncake"],
    "report audit": ["", "--entry 1"],
    "report extract": ["--entity brevanne --person user-21"],
    "report pack-summary": ["--entity marsa"],
    "report receipt": ["{erasure}"],
    "revalidate": ["--entity brevanne --person user-21 --reason why"],
    "statement": ["2026-01", "2026-03"],
    "switch off": ["--entity qanat --dry-run", "--entity qanat --reason why"],
    "switch on": ["{switch} --reason why"],
    "verify": ["", "{folder}/pack --key {folder}/verifier"],
    "what-if": ["--sharing global", "{trace} --format mooncake --sharing global"],
}


def json_keys(scratch, commands):
    folder = shutil.copytree(FROZEN / "0.1.0", scratch / "frozen")
    home, lines, coverage = Home(folder / "home"), [], set()
    with clock_at(AN_HOUR_LATER):
        names = _names(home, folder)
    with clock_at(AN_HOUR_LATER), mock.patch.object(output, "to_json", _with_every_column):
        for words, command in sorted(commands.items()):
            if not any("--json" in each.opts for each in command.params):
                continue
            for arguments in ARGUMENTS.get(words, [""]):
                asked = [*words.split(), *(each.format_map(names) for each in shlex.split(arguments))]
                document = _answer(home, asked)
                coverage |= _take_coverage(document)
                lines += [f"json {words} {arguments}".strip() + f": {line}" for line in _lines(document)]
    return [*lines, *(f"json of a report: {line}" for line in _grouped(coverage))]


def _answer(home, asked):
    if asked[0] == "doctor":  # So that it finds a fault, whichever command last published the controls.
        (home.folder / "controls" / "heartbeat").unlink()
    if asked[0] != "probe":
        return json.loads(run(home, *asked, "--json", status=int(asked[0] == "doctor")).stdout)
    with (
        Ledger(home) as ledger,
        LedgerReader(ledger, EVERYONE) as reader,
    ):  # A probe needs an engine, and prints this report.
        return _with_every_column(probe_result(reader, ledger.admin_actions(ProbeRecorded)[0].entry))


def _names(home, folder):
    controls = answer(home, "controls")
    (trace := folder / "trace.jsonl").write_text(
        '{"timestamp": 0, "input_length": 600, "output_length": 1, "hash_ids": [1, 2]}\n'
    )
    (prompt := folder / "prompt.txt").write_text("You help our customers with their claims.")
    return {
        "folder": folder,
        "prompt": prompt,
        "key": answer(home, "api-keys", "create", "--entity", "marsa")["id"],
        "trace": trace,
        "usage": usage.save_bodies(folder, usage.anthropic_body(id="msg_2")),
        "case": answer(home, "case", "list")["cases"][0]["case"],
        "switch": controls["switches"][0]["control"],
        "purge": controls["purges"][0]["control"],
        "hold": max(row["hold"] for row in answer(home, "report", "holds")["holds"]),
        "erasure": answer(home, "report", "erasures")["erasures"][0]["erasure"],
    }


def _with_every_column(report):
    """Each table gets one blank row, so that an empty one shows its keys, and values show none."""
    blank = [replace(each, rows=[{column.key: None for column in each.columns}]) for each in report.tables]
    return to_json(replace(report, tables=blank))


def _take_coverage(document):
    """Every report has the same, so it is listed once."""
    if "notes" not in document or "coverage" not in document:
        return set()
    found = set(_keys(document["coverage"], "coverage"))
    found |= {("pages.*", key) for page in document["pages"].values() for key in page}
    document["coverage"], document["pages"] = None, dict.fromkeys(document["pages"])
    return found


def _lines(document):
    return _grouped(set(_keys(document)))


def _grouped(keys):
    for path in sorted({path for path, _ in keys}):
        yield f"{path} {{{' '.join(sorted(key for at, key in keys if at == path))}}}".strip()


def _keys(value, path=""):
    if isinstance(value, dict):
        for key, each in value.items():
            yield path, key
            yield from _keys(each, f"{path}.{key}".removeprefix("."))
    elif isinstance(value, list):
        for each in value:
            yield from _keys(each, f"{path}[]")
