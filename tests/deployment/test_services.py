"""Runs the services of compose.yaml as local processes, with its commands and environment variables."""

import json
import secrets
import shutil
from contextlib import ExitStack, closing
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from kafka import KafkaAdminClient
from sqlalchemy import make_url

from cacheledger.clock import now_ms
from cacheledger.core.events import PrivateFields
from cacheledger.core.keys import pseudonym
from cacheledger.core.money.budgets import Budget, BudgetsLoaded, BudgetTarget
from cacheledger.core.times import format_instant
from cacheledger.engine.settings import read_settings
from cacheledger.home import Home
from cacheledger.transport.kafka import Forwarder
from dashboards.views import erasure
from ledger.access import EVERYONE
from ledger.analytics.projections import current_snapshot
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.journal import read_journal
from tests.support import kafka as brokers
from tests.support import tiers
from tests.support.api import bearer
from tests.support.browser import TIMEOUT_MS
from tests.support.command import answer, run
from tests.support.compose import Service
from tests.support.controls import active_controls
from tests.support.events import POLICY, exposure, hit, labels, record, spool, start
from tests.support.pages import open_page
from tests.support.servers import free_ports, wait_until
from tests.support.usage import anthropic_body

pytestmark = pytest.mark.kafka
WAIT_S = 180
ENGINES = ("dubai", "riyadh")
"""Kafka puts these two on different partitions."""


def count_group_members(admin):
    group = admin.describe_groups(["cacheledger"])["cacheledger"]
    return len(group["members"]) if group["group_state"] == "Stable" else 0


@pytest.fixture(scope="module")
def stack(compose, postgres, tmp_path_factory):
    """Starts the services once, with the demo profile. The test run's PostgreSQL replaces the file's."""
    tiers.require("kafka", brokers.installed(), brokers.HOW_TO_GET)
    root, url = tmp_path_factory.mktemp("compose"), make_url(postgres.create_database())
    broker, controller, web, *listeners = free_ports(5)
    variables = {
        "POSTGRES_PASSWORD": url.password,
        "POSTGRES_PORT": str(url.port),
        "DASHBOARD_PORT": str(web),
    }
    definitions = compose(**variables)["services"]
    addresses = {"kafka:9092": f"127.0.0.1:{broker}", "kafka:9093": f"127.0.0.1:{controller}"}
    name = definitions["postgres"]["environment"]["POSTGRES_DB"]
    addresses |= {
        f"{host}/{name}": f"127.0.0.1:{url.port}/{url.database}"
        for host in ("postgres:5432", f"127.0.0.1:{url.port}")
    }

    def service(name, label=None, more=()):
        return Service(root, label or name, definitions[name], addresses | dict(more))

    assert definitions["consumer"]["deploy"]["replicas"] == len(listeners)
    consumers = [
        service(
            "consumer",
            f"consumer-{port}",
            dict.fromkeys(("0.0.0.0:9464", "127.0.0.1:9464"), f"127.0.0.1:{port}"),
        )
        for port in listeners
    ]
    kafka, migrate, dashboard = service("kafka"), service("migrate"), service("dashboard")
    with ExitStack() as running:
        for each in (kafka, *consumers, dashboard):
            running.callback(each.kill)
        kafka.start_broker()
        migrate.run()
        service("dashboard-keys").run()
        assert not consumers[0].healthy()
        for each in (*consumers, dashboard):
            each.start()
        for each in (*consumers, dashboard):
            wait_until(each.healthy, f"{each.log} to be healthy", WAIT_S)
        with closing(KafkaAdminClient(bootstrap_servers=addresses["kafka:9092"])) as admin:
            wait_until(
                lambda: count_group_members(admin) == len(consumers),
                "the consumers to share the topic",
                WAIT_S,
            )
        assert "sent to Kafka" in service("demo").run()
        settings = migrate.environment
        home = Home(
            Path(settings["CACHELEDGER_HOME"]),
            url.render_as_string(False),
            settings["CACHELEDGER_KAFKA_URL"],
            settings["CACHELEDGER_STORAGE_URL"],
        )
        yield SimpleNamespace(service=service, home=home, dashboard=dashboard, url=f"http://127.0.0.1:{web}")
        assert [each.stop() for each in (*consumers, dashboard)] == [0, 0, 0]
    folded = [each.log.read_text().split("Folded ")[1].split()[0] for each in consumers]
    assert "0" not in folded, "the consumers did not share the partitions"


@pytest.fixture(scope="module")
def demo_folded(stack, demo_ledger):
    """Waits until the consumers have recorded the whole demo, and returns the summary report."""

    def events(ledger):
        return sum(size for log, size in ledger.sizes().items() if log != "admin")

    with Ledger(stack.home) as ledger:
        wait_until(lambda: events(ledger) >= events(demo_ledger), "the demo to be folded", WAIT_S)
    return answer(stack.home, "report", "summary")


def send_through_kafka(home, engine, events):
    """Sends the events through Kafka as a new boot of the engine, and waits for a consumer to record them."""
    boot = secrets.token_hex(8)
    spool(home, [record(home, [start(now_ms()), *events], boot=boot, engine=engine)])
    forwarder = Forwarder(home.spool, home.kafka_url)
    forwarder.start()
    assert forwarder.stop(WAIT_S)
    with Ledger(home) as ledger:
        wait_until(lambda: ledger.boot(boot), "the batch to be folded", WAIT_S)


def test_two_consumers_fold_the_demo_to_the_figures_of_an_embedded_ledger(stack, demo_folded, demo_ledger):
    figures = ("requests", "prompt_tokens", "cached_tokens", "out_of_scope_tokens", "cost", "entities")
    embedded = answer(demo_ledger.home, "report", "summary")
    assert [demo_folded[key] for key in figures] == [embedded[key] for key in figures]
    logs = json.loads(stack.service("migrate").run("verify", "--json"))["logs"]
    assert sum(each["log"].startswith("kafka-") for each in logs) > 1


def test_the_dashboard_shows_the_ledger_from_a_home_of_its_own(stack, demo_folded, page):
    own = Home(Path(stack.dashboard.environment["CACHELEDGER_HOME"]))
    assert stack.dashboard.environment["CACHELEDGER_STORAGE_URL"] == stack.home.storage_url
    with Ledger(stack.home) as ledger:
        assert sum(file.rows for file in current_snapshot(ledger).files("hits")) >= demo_folded["requests"]
    page.goto(stack.url + "/exposures")
    page.get_by_text("Marsa Azraq Freight LLC").first.wait_for(state="attached", timeout=TIMEOUT_MS)
    assert not list(own.folder.rglob("*.parquet"))


def test_the_api_serves_a_token_that_the_operator_issued_and_nobody_else(stack, demo_folded):
    [port] = free_ports(1)
    api, url = (
        stack.service("api", more={"0.0.0.0": "127.0.0.1", "8600": str(port)}),
        f"http://127.0.0.1:{port}",
    )
    issue = ("api-tokens", "issue", "nightly", "--right", "finance", "--all-entities", "--author", "ana")
    token = stack.service("migrate").run(*issue).strip()
    api.start()
    try:
        wait_until(api.healthy, "the API to be healthy", WAIT_S)
        assert httpx.post(f"{url}/v1/reports/summary", json={}).status_code == 401
        summary = httpx.post(f"{url}/v1/reports/summary", json={}, headers=bearer(token), timeout=WAIT_S)
        assert summary.json()["requests"] == demo_folded["requests"]
    finally:
        assert api.stop() == 0
    lines = [json.loads(line) for line in api.log.read_text().splitlines() if line.startswith("{")]
    assert [each["status"] for each in lines if each["service"] == "api" and "route" in each] == [401, 200]


def test_the_dashboard_imports_erases_and_makes_a_pack_with_its_three_keys(
    stack, demo_folded, monkeypatch, tmp_path
):
    monkeypatch.setattr(erasure, "WAIT_S", 0)
    folder = Path(stack.dashboard.environment["CACHELEDGER_HOME"])
    with Ledger(Home(folder, stack.home.database_url, None, stack.home.storage_url)) as ledger:
        page = open_page(ledger, "imports")
        usage = anthropic_body(100_000, 100_000, id="msg_1", entity="marsa")
        page.upload("Usage files", "june.jsonl", json.dumps(usage).encode())
        page.choose("Format", "Anthropic")
        page.press("Preview")
        page.press("Import")
        assert "Imported 1 record" in page.text

        page.open("erasure")
        page.tick("Erase")
        page.fill("Reason", "asked")
        page.choose("Their entity", "Brévanne")
        page.fill("Person id", "employee-4821")
        page.press("Review")
        page.press("Erase permanently")
        assert page.figures["step"] == "Receipt issued"
        assert read_journal([stack.home.journal], ledger.name()).tombstones

        page.open("evidence?of=qanat")
        (pack := tmp_path / "qanat.pack").write_bytes(page.download("Download the pack"))
    operator = stack.service("migrate")
    operator.run("verify", str(pack), "--key", operator.run("key").strip())
    assert {each.stem for each in folder.glob("keys/*.json")} == {"batch", "pseudonym", "checkpoint"}


@pytest.mark.parametrize(
    ("keys", "engine", "named"), [("engine-keys", "sglang", "gpu-1"), ("vllm-keys", "vllm", "gpu-2")]
)
def test_the_plugin_takes_the_engines_environment_and_key_file(stack, monkeypatch, keys, engine, named):
    stack.service(keys).run()
    for name, value in stack.service(engine).environment.items():
        monkeypatch.setenv(name, value)
    settings = read_settings()
    assert (settings.keys, settings.kafka_url) == (stack.home.engine_keys(named), stack.home.kafka_url)


def test_a_limit_and_a_budget_are_summed_over_partitions_and_trip_once(stack, demo_folded):
    home = stack.home
    person = pseudonym(home.key("pseudonym"), "person", "alpha", "noor")
    with Ledger(home) as ledger:
        policy = (
            POLICY.replace("2026-01-01", format_instant(now_ms()))
            + '[[exposure_limits]]\nid = "two"\nreuses = 2'
        )
        ledger.apply_policy(policy, "p", "ana")
        for engine in ENGINES:
            at, of = now_ms(), labels(scope="user", sensitivity="personal", person=person)
            reuse = exposure(f"on-{engine}", at=at, written_at=at, of=of, shared="user")
            send_through_kafka(home, engine, [hit(f"on-{engine}", prompt=100, at=at), reuse])
        with LedgerReader(ledger, EVERYONE) as reader:
            assert reader.row("SELECT count(DISTINCT log) AS logs FROM hits WHERE entity = 'alpha'") == {
                "logs": 2
            }
        budget = Budget(
            target=BudgetTarget(entity="alpha"), amount=Decimal(150), unit="tokens", kill_switch=True
        )
        ledger.record(BudgetsLoaded((budget,), "b"), "ana")
        wait_until(lambda: len(active_controls(ledger).switches) >= 2, "both trips", WAIT_S)
        assert sorted(each.target.people for each in active_controls(ledger).switches) == [(), (person,)]


def test_after_a_restore_kafka_gives_back_the_later_events_but_not_the_erased(
    stack, demo_folded, postgres, tmp_path
):
    home, operator = stack.home, stack.service("migrate")
    operator.run("backup", "/var/lib/cacheledger-backups/1")
    hits = [
        hit(
            who,
            "marsa",
            at=now_ms(),
            person=pseudonym(home.key("pseudonym"), "person", "marsa", who),
            private=PrivateFields(who),
        )
        for who in ("stays", "goes")
    ]
    send_through_kafka(home, "late", hits)
    run(home, "erase", "--entity", "marsa", "--person", "goes", "--reason", "asked", "--wait", 0)
    # The stack is still running, so the restored ledger needs its own folder and consumer group.
    new = Home(tmp_path / "home", postgres.create_database(), f"{home.kafka_url}&group=restored")
    shutil.copytree(home.folder / "keys", new.folder / "keys")
    run(new, "restore", home.folder.parent / "backups/1", "--journal", home.folder.parent / "journal")
    assert "Folded 3 events; 0 batches were repeats" in run(new, "consume", "--once").stdout
    with Ledger(new) as ledger, LedgerReader(ledger, EVERYONE) as reader:
        assert reader.row("SELECT count(*) AS hits FROM hits WHERE engine = 'late'") == {"hits": 2}
        assert reader.rows("SELECT request_id FROM private WHERE request IN ('stays', 'goes')") == [
            {"request_id": "stays"}
        ]
