"""A file that people write is refused with its cause, or gives a value that can be stored and read back."""

import io
import json
import zipfile

import msgspec
import pytest
from openpyxl import Workbook

from cacheledger.core.errors import BadInput
from cacheledger.core.policy.parser import parse_policy
from cacheledger.key_files import read_engine_keys, read_keys
from cacheledger.transport.kafka.url import KafkaUrl
from dashboards.access.file import read_access
from ingest.importers.engine_counters import parse_counters
from ingest.importers.sheets.budgets import read_budgets
from ingest.importers.sheets.owners import read_owners
from ingest.importers.sheets.rates import read_rates
from ledger.services.alerts.destinations import read_destinations
from tests.support.fuzzing import NUMBERS, damaged_json, damaged_text, fuzz

TOML_WORDS = [
    "0x" + "f" * 5000,
    "nan",
    "07:30:00",
    "{}",
    "[{}]",
    "{ min = nan }",
    "a." * 200 + "a",
    "{a=" * 900,
]
POLICY = """effective = 2026-01-01
preset = "balanced"
jurisdictions = { ae = { name = "UAE" }, eu = {} }
ledger.jurisdiction = "ae"
entities.alpha = { jurisdiction = "ae", projects.chat.segments.user = { scope = "user", ttl_s = 60 } }
engines.dubai = { jurisdiction = "ae", replicas = 2, encrypted = { device = false } }
providers.openai = { jurisdiction = "eu", regions = { uae = "ae" } }
sensitivities.personal = { widest_scope = "user", longest_ttl_s = 600 }
contracts.chat = { tiers = ["device"], capacity_tokens = { min = 350 }, page_size = 16, kv_dtype = "fp8" }
transfers = [{ id = "t", from = "ae", to = "eu", sensitivities = ["internal"], valid_until = 2026-12-31 }]
exposure_limits = [{ id = "l", entity = "alpha", reuses = 5 }]
"""
ALERTS = (
    f'[a]\nkind = "webhook"\nurl = "https://example.com/a"\nsecret = "whsec_{"A" * 32}"\nentities = ["e"]\n'
)
ACCESS = f"""[login]
url = "https://ledger.example.com"
issuer = "https://id.example.com"
client_id = "c"
client_secret = "s"
cookie_secret = "{"x" * 40}"
[[grants]]
groups = ["g"]
rights = ["finance"]
entities = ["alpha"]
"""
SHEETS = {
    read_rates: "model,tier,from,zone,currency,input,output\nm,batch,2026-07-01,Asia/Dubai,USD,1.5,2\n"
    "n,,31/07/2026,,EUR,3,4\n",
    read_budgets: "entity,amount,currency,period,zone,thresholds,trips,from,until\n"
    "alpha,1000,USD,month,UTC,80,yes,2026-07-01,Dec 2026\nbeta,5,tokens,day,,,,,\n",
    read_owners: "entity,project,cost centre,from\nalpha,chat,0042,2026-07-01\n",
}
CELLS = [
    "1E+99",
    "1e-99",
    "999999999999999999.99999999999",
    "9999-12",
    "00/00/00",
    "#REF!",
    "Etc",
    "12:00",
    "5%",
]


def stored(value):
    assert msgspec.json.decode(msgspec.json.encode(value), type=type(value)) == value


def from_file(path, read):
    def reading(content):
        path.write_bytes(content)
        return read(path)

    return reading


def test_policies():
    def read(content):
        stored(parse_policy(content.decode(errors="replace"))[0])

    fuzz(400, lambda draw: damaged_text(draw, POLICY, TOML_WORDS), read, BadInput)


def test_alert_destinations(tmp_path, home):
    home.folder.mkdir()
    read = from_file(home.folder / "alerts.toml", lambda _: read_destinations(home))
    fuzz(200, lambda draw: damaged_text(draw, ALERTS, TOML_WORDS), read, BadInput)


def test_access_files(tmp_path):
    read = from_file(tmp_path / "access.toml", read_access)
    fuzz(200, lambda draw: damaged_text(draw, ACCESS, TOML_WORDS), read, BadInput)


def test_key_files(home, tmp_path):
    for read, keys in ((read_keys, home.keys("batch")), (read_engine_keys, home.engine_keys("dubai"))):
        value = json.loads(msgspec.json.encode(keys))
        fuzz(
            200,
            lambda draw, value=value: damaged_json(draw, value),
            from_file(tmp_path / "key", read),
            BadInput,
        )


def test_kafka_urls():
    url = "kafka://user:secret@a.example.com:9093,[::1]:9092/topic?security=sasl_ssl&mechanism=scram-sha-256"
    fuzz(300, lambda draw: damaged_text(draw, url).decode(errors="replace"), KafkaUrl.parse, BadInput)


def test_counters():
    text = 'sglang:prompt_tokens_total{model="m",rank="0"} 1.5e3 17\nsglang:num_requests_total 4\n'
    fuzz(
        300,
        lambda draw: damaged_text(draw, text).decode(errors="replace"),
        lambda it: parse_counters(it, "m"),
        BadInput,
    )


@pytest.mark.parametrize("read", SHEETS, ids=["rates", "budgets", "owners"])
def test_sheets(read, tmp_path):
    reading = from_file(tmp_path / "sheet", lambda path: stored(read(path)))
    fuzz(200, lambda draw: damaged_text(draw, SHEETS[read], CELLS), reading, BadInput)


def test_workbooks(tmp_path):
    book, saved = Workbook(), io.BytesIO()
    for row in (["model", "currency", "input", "from"], [7, "USD", 1.5, "2026-07-01"], ["n", None, 2]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(saved)
    with zipfile.ZipFile(saved) as archive:
        parts = {name: archive.read(name) for name in archive.namelist() if "theme" not in name}
    sheet = "xl/worksheets/sheet1.xml"
    before, cells = parts[sheet].decode().split("<sheetData>")

    def damage(draw):
        if draw.random() < 0.5:
            return cells.replace(
                draw.choice(("<v>1.5", "<v>7")), "<v>" + draw.choice([*NUMBERS, *CELLS])
            ).encode()
        return damaged_text(draw, cells, CELLS)

    def read(content):
        with zipfile.ZipFile(tmp_path / "sheet", "w") as archive:
            for name, part in (parts | {sheet: f"{before}<sheetData>".encode() + content}).items():
                archive.writestr(name, part)
        stored(read_rates(tmp_path / "sheet"))

    fuzz(60, damage, read, BadInput)
