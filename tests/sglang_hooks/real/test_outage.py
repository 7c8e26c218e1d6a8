"""A real enforcing SGLang, while its ledger stops publishing the controls and then starts again."""

from ledger.services.controls.publisher import ControlsPublisher
from tests.conformance.rig import GULF, token_ids
from tests.support.monitoring import get, scrape
from tests.support.servers import wait_until


def test_it_caches_for_the_grace_period_and_shows_each_state(enforcing, monkeypatch):
    rig, port, logged = enforcing, enforcing.metrics_port, len(enforcing.server.log.read_text())

    def ask_when(status):
        wait_until(lambda: scrape(port).get(f"engine_controls_status {status}"), status)
        ready = get(port, "/readyz")
        answer = rig.generate(token_ids("outage", 20), rig.signed(GULF), 1)
        return answer["cached_tokens"], rig.decision(answer["id"]), ready

    with rig.under_policy("[enforcement]\nstale_after_s = 10\noutage_grace_s = 8\n"):
        ask_when("fresh")
        with monkeypatch.context() as outage:
            outage.setattr(ControlsPublisher, "step", lambda _: False)
            cached, decision, (code, detail) = ask_when("grace")
            assert (cached, code) == (19, 200) and "last known" in detail
            assert 10_000 < decision.at - decision.unconfirmed_since <= 18_000
            cached, decision, (code, detail) = ask_when("stale")
            assert (cached, code) == (0, 200) and "caching is off" in detail
            assert decision.restrictions[0].cause == "stale_controls"
        cached, decision, ready = ask_when("fresh")
        assert (cached, decision.unconfirmed_since, ready) == (19, None, (200, "ok\n"))
    log = rig.server.log.read_text()[logged:]
    assert [log.count(each) for each in ("last known", "caching is off", "up to date again")] == [1, 1, 1]
    assert scrape(port)[f"engine_project_cached_tokens_total {GULF} claims"] >= 38
