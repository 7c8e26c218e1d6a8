"""A backdated policy says so, and is marked when it really took effect."""

import pytest

from cacheledger.core.times import DAY_MS, format_instant
from ledger.reports.catalogue.runner import run_report
from ledger.services.policies import apply_policy
from tests.support.clock import FakeClock
from tests.support.command import run
from tests.support.controls import ANA
from tests.support.events import POLICY, T0, hit, send, start

EDITED = POLICY.replace("Gamma", "Gamma AG")


@pytest.fixture
def ledger(ledger):
    ledger.clock = FakeClock(T0 + DAY_MS)
    assert apply_policy(ledger, ANA, POLICY, "p").warning is None
    send(ledger, [start(), hit("r1")])
    ledger.clock.advance(DAY_MS / 1000)
    return ledger


def marks(ledger):
    return [(row["at_ms"], row["what"]) for row in run_report(ledger, ANA, "misses").table("marks").rows]


def test_an_edited_draft_that_keeps_its_date_warns_and_shows_both_dates(ledger, home, tmp_path):
    (draft := tmp_path / "draft.toml").write_text(EDITED)
    printed = run(home, "policy", "apply", draft)
    assert "holds from 2026-01-01T00:00:00.000Z" in printed.stdout and "It was applied at" in printed.stdout
    assert "is backdated" in printed.stderr and "2026-01-01T00:00:00.000Z, as in version 1" in printed.stderr
    again = run(home, "policy", "apply", draft)
    assert "nothing was recorded" in again.stdout and not again.stderr


def test_a_backdated_version_is_marked_when_it_was_applied_and_a_later_one_on_its_date(ledger):
    now = ledger.clock.now_ms()
    apply_policy(ledger, ANA, EDITED, "p")
    for days in (9, 5):  # The second replaces the first before that takes effect.
        later = EDITED.replace("2026-01-01", format_instant(now + days * DAY_MS))
        assert apply_policy(ledger, ANA, later, "p").warning is None
    backdated = "Version 2, backdated to 2026-01-01T00:00:00.000Z"
    assert marks(ledger) == [(now, backdated), (now + 5 * DAY_MS, "Version 4")]


def test_a_version_that_judged_all_the_history_since_its_date_is_marked_on_that_date(ledger):
    apply_policy(ledger, ANA, EDITED.replace("2026-01-01", format_instant(T0 + 1000)), "p")
    send(ledger, [hit("r2", at=T0 + 2000)])
    assert marks(ledger) == [(T0 + 1000, "Version 2")]
