"""What runs in the child processes: the command itself, and an engine's sending side under generated load."""

import os
import sys
import time

from cacheledger.clock import now_ms
from cacheledger.core.events import EngineStop
from cacheledger.transport.emitter import Emitter
from cacheledger.transport.kafka import Forwarder
from cacheledger_app.cli.main import main
from tests.faults import model
from tests.support import events

PACE_S = 0.05
STOP = None


def run(log, target, *arguments):
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    target(*arguments)


def command(variables, arguments):
    for name in [name for name in os.environ if name.startswith("CACHELEDGER_")]:
        del os.environ[name]
    os.environ.update(variables)
    sys.argv[1:] = arguments
    main()


def engine(pipe, keys, boot, spool, kafka_url, skew_ms):
    """Sends batches until it has sent as many as the pipe last said, and answers with its journal."""
    true_ns = time.time_ns
    time.time_ns = lambda: true_ns() + skew_ms * 1_000_000
    emitter = Emitter(keys, spool, boot=boot)
    forwarder = kafka_url and Forwarder(spool, kafka_url)
    if forwarder:
        forwarder.start()

    def send(batch, number=None):
        first, dropped = emitter.sequence, emitter.dropped
        for event in batch:
            emitter.emit(event)
        emitter.flush()
        pipe.send(model.SentBatch(boot, first, len(batch), number, emitter.dropped == dropped))
        if own := emitter.sequence - first - len(batch):  # the emitter's report of a loss
            pipe.send(model.SentBatch(boot, first + len(batch), own, None, True))

    send([events.start(now_ms())])
    sent = allowed = 0
    while allowed is not STOP:
        if pipe.poll(PACE_S if sent < allowed else None):
            allowed = pipe.recv()
        else:
            send([event for each in model.requests(boot, sent) for event in _events_of(each)], sent)
            sent += 1
    send([EngineStop(now_ms())])
    emitter.close(None)
    assert not forwarder or forwarder.stop(120)


def _events_of(request):
    name, entity, at = request.name, request.entity, now_ms()
    yield events.hit(
        name, entity, request.prompt, request.cached, at, person=request.person, output_tokens=request.output
    )
    if request.cached:
        yield events.exposure(name, entity, "earlier", request.cached, at, events.labels(owner=request.owner))
    yield events.store(name, request.prompt - request.cached, at, events.labels(owner=entity))
