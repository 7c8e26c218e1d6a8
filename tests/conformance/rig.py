"""A home, signed callers and a reader of the engine's events, around a real server."""

import random
import re
from contextlib import contextmanager

import zstandard

from cacheledger.clock import now_ms
from cacheledger.core.batches import decode_batch
from cacheledger.core.context import Context, sign_context
from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.events import Acknowledgement, DecisionEvent, EventLoss, Hit, Reuse
from cacheledger.home import Home
from cacheledger.transport.kafka import KafkaSource
from cacheledger.transport.spool import SpoolSource
from ledger.ledger import Ledger
from ledger.services.controls.publisher import ControlsPublisher
from tests.conformance.drivers import SGLANG
from tests.support import tiers
from tests.support.controls import record_control
from tests.support.servers import wait_until

ENGINE = "dubai-1"
POLICY = """
effective = 2020-01-01

[jurisdictions.AE]
[jurisdictions.DE]

[entities.gulf-bank]
jurisdiction = "AE"

[entities.berlin-insurer]
jurisdiction = "DE"

[engines.dubai-1]
jurisdiction = "AE"
"""
GULF, BERLIN = "gulf-bank", "berlin-insurer"
ENFORCED_POLICY = f"""{POLICY}
[[transfers]]
id = "de-to-ae"
from = "DE"
to = "AE"
sensitivities = ["internal", "confidential"]
"""
_WORDS = [
    "amber",
    "basin",
    "cedar",
    "delta",
    "ember",
    "field",
    "grove",
    "harbor",
    "island",
    "jungle",
    "kettle",
    "lemon",
    "meadow",
    "north",
]


def words(seed, count):
    """Text that shares no first word with that of another seed."""
    return " ".join([f"{seed}:", *random.Random(seed).choices(_WORDS, k=count)])


def token_ids(seed, count):
    return random.Random(seed).choices(range(1000, 40000), k=count)


def require(engine):
    tiers.require(engine.name, engine.installation.installed(), engine.installation.HOW_TO_GET)


@contextmanager
def serving(folder, flags=(), kafka_url=None, database_url=None, engine=SGLANG, **variables):
    require(engine)
    home = Home(folder / "home", database_url, kafka_url)
    home.make()
    (home.folder / "policy.toml").write_text(POLICY)
    variables = {"CACHELEDGER_HOME": home.folder, "CACHELEDGER_ENGINE": ENGINE} | variables
    if kafka_url:
        variables["CACHELEDGER_KAFKA_URL"] = kafka_url
    with engine.server(folder, flags, **variables) as server:
        rig = Rig(home, server, engine, variables["CACHELEDGER_ENGINE"])
        try:
            yield rig
        finally:
            rig.source.close()


@contextmanager
def enforcing_server(folder, flags=(), engine=SGLANG, **variables):
    """A rig in enforce mode, with an open `ledger` whose controls are being published."""
    require(engine)
    with Ledger(Home(folder / "home")) as ledger:
        ledger.apply_policy(ENFORCED_POLICY, "policy", "ana")
        with (
            ControlsPublisher(ledger),
            serving(folder, flags, engine=engine, CACHELEDGER_MODE="enforce", **variables) as rig,
        ):
            rig.ledger = ledger
            rig.wait_for_ack(0)
            yield rig


class Rig:
    """`engine` is the server's driver. Only the events of the engine called `name` are read."""

    def __init__(self, home, server, engine=SGLANG, name=ENGINE):
        self.home, self.server, self.engine, self.name = home, server, engine, name
        self.metrics_port = None
        if home.kafka_url:
            self.source = KafkaSource(f"{home.kafka_url}?group=test-reader-{name}", lambda *_: None)
        else:
            self.source = SpoolSource(home.spool, lambda *_: None)
        self.records, self.batches, self.events = [], [], []

    def signed(self, entity, user="u-1", **claims):
        context = Context(entity, project="claims", user=user, **claims)
        return {"X-Cache-Context": sign_context(context, self.home.key("context"), now_ms() + 3_600_000)}

    def generate(self, prompt, headers=None, new_tokens=2, **body):
        return self.engine.generate(self.server, prompt, headers, new_tokens, **body)

    def tokenize(self, text):
        return self.server.post("/tokenize", {"model": "smol", "prompt": text})["tokens"]

    def rounded(self, tokens):
        """The hit on a prefix of this many tokens."""
        return tokens - tokens % self.engine.page_size

    def whole(self, prompt_tokens):
        """The hit of a repeated prompt, whose last token is always computed."""
        return self.rounded(prompt_tokens - 1)

    @contextmanager
    def without_faults(self):
        """Fails if an event is lost meanwhile, or a fault is logged that is not a caller's bad header."""
        logged, losses = self.server.log.stat().st_size, self.read(EventLoss)
        yield self
        log = self.server.log.read_bytes()[logged:].decode(errors="replace")
        assert not re.search("cacheledger: fault (?!.* in a request's X-Cache-)", log), log[-3000:]
        assert self.read(EventLoss) == losses

    def chat(self, messages, headers=None, **body):
        body = {"model": "smol", "messages": messages, "max_tokens": 2, "temperature": 0} | body
        return self.server.post("/v1/chat/completions", body, headers)

    def read(self, kind=object, **fields):
        """All such events so far. Nothing is acknowledged, so the spool keeps them."""
        masters = {key.name: key for key in self.home.keys("batch")}
        seen = {(batch.boot, batch.first) for batch in self.batches}
        for delivery in self.source.poll(0.02):
            if (record := delivery.record) is not None:
                batch, _ = decode_batch(record.key, record.headers, record.data, masters)
                self.records.append(record)
                if batch.engine == self.name and (batch.boot, batch.first) not in seen:
                    seen.add((batch.boot, batch.first))
                    self.batches.append(batch)
                    self.events += batch.events
        return [
            event
            for event in self.events
            if isinstance(event, kind)
            and all(getattr(event, name) == value for name, value in fields.items())
        ]

    def plain_records(self):
        """Every record as sent and as decompressed."""
        return [
            each
            for record in self.records
            for each in (
                repr((record.key, record.headers)).encode(),
                record.data,
                zstandard.decompress(record.data),
            )
        ]

    def hits(self, request_id, count=1):
        def arrived():
            found = [hit for hit in self.read(Hit) if hit.private.request_id == request_id]
            return found if len(found) >= count else None

        return wait_until(arrived, f"the hit of {request_id}", 30)

    def hit(self, request_id):
        (hit,) = self.hits(request_id)
        return hit

    def reuses(self, hit):
        return self.read(Reuse, request=hit.request)

    def writers(self, hit):
        """Cached tokens by the request that computed them."""
        tokens = {}
        for reuse in self.reuses(hit):
            tokens[reuse.writer] = tokens.get(reuse.writer, 0) + reuse.tokens
        return tokens

    def decision(self, request_id):
        (decision,) = self.read(DecisionEvent, request=self.hit(request_id).request)
        return decision

    def wait_for_ack(self, index):
        """Waits until the engine has acknowledged the admin action with this index in the admin log."""
        wait_until(
            lambda: any(each.version > index for each in self.read(Acknowledgement)), "an acknowledgement", 30
        )
        return index

    def acknowledged_at(self, index):
        return min(each.at for each in self.read(Acknowledgement) if each.version > index)

    def admin_action(self, name, *arguments):
        """Records one admin action, and returns its id once the engine has acknowledged it."""
        return self.wait_for_ack(record_control(self.ledger, name, *arguments))

    @contextmanager
    def under_policy(self, addition):
        def apply(text):
            self.ledger.apply_policy(text, "policy", "ana")
            self.wait_for_ack(self.ledger.sizes()[ADMIN_LOG] - 1)

        apply(ENFORCED_POLICY + addition)
        try:
            yield
        finally:
            apply(ENFORCED_POLICY)

    def settle(self):
        """Returns once every event of the requests so far has been read."""
        self.hit(self.generate([7], self.signed(GULF), new_tokens=0)["id"])


def shape(hit):
    return [segment.labels.type for segment in hit.segments]
