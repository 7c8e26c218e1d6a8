"""An embedding server caches prompts too."""

import pytest

from cacheledger.core.context import Label
from cacheledger.core.events import Hit
from tests.conformance.rig import BERLIN, GULF, enforcing_server, token_ids
from tests.conformance.routes import refusal
from tests.support.servers import wait_until

ROUTE = "/v1/embeddings"


def test_embeddings_are_recorded_with_their_writers_and_kept_to_their_scope(engine, tmp_path):
    sent = {"model": "smol", "input": token_ids("embedded", 81)}
    public = (Label(end=40, type="system", scope="public"),)
    with (
        enforcing_server(tmp_path, (*engine.embedding_flags, *engine.three_layers), engine=engine) as rig,
        rig.without_faults(),
    ):
        counts, vectors = [], []
        for entity in (GULF, BERLIN, GULF):
            before = engine.cached_so_far(rig.server)
            vectors.append(
                rig.server.post(ROUTE, sent, rig.signed(entity, labels=public))["data"][0]["embedding"]
            )
            counts.append(engine.cached_so_far(rig.server) - before)
        wait_until(lambda: len(rig.read(Hit)) >= 3, "the hits", 30)
        cold, other, again = hits = rig.read(Hit)

        assert [hit.cached_tokens for hit in hits] == counts == [0, rig.rounded(40), 80]
        assert {(hit.endpoint, hit.prompt_tokens, hit.output_tokens) for hit in hits} == {(ROUTE, 81, 0)}
        assert [hit.caller.entity for hit in hits] == [GULF, BERLIN, GULF]
        assert [rig.writers(other), rig.writers(again)] == [{cold.request: count} for count in counts[1:]]
        assert vectors[1:] == [pytest.approx(vectors[0], abs=1e-4)] * 2
        abroad = rig.signed(BERLIN, labels=(Label(sensitivity="personal"),))
        assert refusal(rig, ROUTE, sent, abroad)[0] == 403
