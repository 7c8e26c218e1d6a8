"""A modelled engine on the true clock. It writes to the real spool, and reads the real controls."""

from cacheledger.core.batches import Batch, encode_batch
from cacheledger.core.events import (
    Acknowledgement,
    EngineStop,
    EventLoss,
    Heartbeat,
    PrivateFields,
    PurgeProgress,
)
from cacheledger.core.keys import pseudonym
from cacheledger.transport.record import Record
from tests.simulation.model import PEOPLE, Request
from tests.support import events


class Engine:
    def __init__(self, home, model, clock, rng):
        self._home, self._model, self._clock, self._rng = home, model, clock, rng
        self._keys = home.engine_keys("dubai")
        self.enforcing, self._names_process = rng.random() < 0.5, rng.random() < 0.7
        self.sent, self._runs = [], 0
        self._start_process()

    def serve(self):
        hits = []
        for _ in range(self._rng.randint(1, 3)):
            entity = self._rng.choice(list(PEOPLE))
            person, tokens = self._rng.choice(PEOPLE[entity]), self._rng.randint(1, 9999)
            handle, at = f"r{len(self._model.served)}", self._clock.now_ms()
            self._model.served[handle] = Request(entity, person, tokens, at)
            self._model.cached.add(handle)
            named = pseudonym(self._keys.pseudonym, "person", entity, person)
            hits.append(
                events.hit(handle, entity, tokens, at=at, person=named, private=PrivateFields(handle))
            )
        self._send(*hits)

    def beat(self):
        self._send(Heartbeat(self._clock.now_ms()))

    def obey(self, controls):
        """A new tracker knows nothing of what is cached, so it evicts nothing, and says so."""
        if not self.enforcing:
            return
        at, reports = self._clock.now_ms(), []
        for purge in controls.purges:
            named = {
                each
                for each in self._model.cached
                if purge.target.entity in (None, self._model.served[each].entity)
            }
            if purge.flush:
                self._blind = False
            if not (self._blind or purge.target.people):
                self._model.cached -= named
            reports.append(PurgeProgress(at, purge.id, {"device": len(named)}, {}, unobserved=self._blind))
        self._send(Acknowledgement(at, controls.version), *reports)

    def restart(self, *, cleanly):
        if cleanly:
            self._send(EngineStop(self._clock.now_ms()))
        self._clock.advance(5)
        self._start_process()

    def lose_tracker(self):
        stalled_at = self._clock.now_ms()
        self._clock.advance(5)
        self._start_tracker()
        self._blind = True
        reason = self._rng.choice(("hand-off full", "tracker restarted"))
        self._send(EventLoss(self._clock.now_ms(), stalled_at, 3, reason))

    def send_again(self):
        """As a broker does, when a restored ledger reads from its old position."""
        events.spool(self._home, self.sent)

    def _start_process(self):
        self._model.cached.clear()
        self._process, self._blind = f"process-{self._runs}", False
        self._start_tracker()

    def _start_tracker(self):
        self._runs += 1
        self._boot, self._sequence = f"{self._runs:016x}", 0
        mode, process = (
            "enforce" if self.enforcing else "observe",
            self._process if self._names_process else None,
        )
        self._send(events.start(self._clock.now_ms(), mode=mode, heartbeat_ms=5000, process=process))

    def _send(self, *batch):
        packed = encode_batch(Batch("dubai", 0, self._boot, self._sequence, list(batch)), self._keys.batch)
        self._sequence += len(batch)
        self.sent.append(Record("dubai", packed.headers, packed.data))
        events.spool(self._home, self.sent[-1:])
