"""What engines and operators do. Each step calls the real services, and updates the model only on success."""

from contextlib import suppress

from cacheledger.core.times import DAY_MS
from ingest.consumer.pipeline import drain_spool
from ledger.services.backups.backup import create_backup
from ledger.services.backups.restore import restore_backup
from ledger.services.closing.close import close_month, closed_months
from ledger.services.closing.options import CloseOptions
from ledger.services.controls.history import read_history
from ledger.services.controls.purges import flush_cache, purge_cache
from ledger.services.controls.switches import pause_reuse, resume_reuse
from ledger.services.controls.targets import TargetSelection
from ledger.services.controls.watcher import ControlWatcher
from ledger.services.evidence.verification import verify_ledger
from ledger.services.keys import rotate_key
from ledger.services.privacy import holds
from ledger.services.privacy.actions import HoldLifted, HoldPlaced
from ledger.services.privacy.erasure import erase
from ledger.services.rebuild import rebuild_ledger
from tests.simulation.archiving import archive
from tests.simulation.model import PEOPLE, month_after, month_of
from tests.simulation.world import START, Unfinished
from tests.support.controls import ANA, active_controls


def serve(world):
    """The events stay in the spool, so the next step may come before them."""
    world.engine.serve()


def consume(world):
    world.call(lambda ledger: drain_spool(ledger, ledger.home.spool))
    world.model.database.requests = set(world.model.served)


def serve_and_consume(world):
    serve(world)
    consume(world)


def let_time_pass(world, seconds=(90, 7200, 2 * DAY_MS // 1000, 20 * DAY_MS // 1000)):
    """Time passes only while the consumer works, since a ledger that hears nothing cannot know the time."""
    if not (world.hidden_keys or world.database_harmed or world.kill_at):
        world.true_clock.advance(world.rng.choice(seconds))
    world.engine.beat()
    consume(world)


def archive_days_later(world):
    kill_at, world.kill_at = world.kill_at, None  # The kill is kept for the archiver.
    let_time_pass(world, (2 * DAY_MS // 1000, 4 * DAY_MS // 1000))
    world.kill_at = kill_at
    archive(world)


def erase_someone(world):
    entity, person = _someone(world)
    if world.rng.random() < 0.5:
        serve(world)
    model, held = world.model, person in world.model.database.holds.values()
    if not held:
        model.asked_to_erase.add(person)
    world.call(lambda ledger: erase(ledger, ANA, entity, "Asked.", person=person, wait_s=0), may_refuse=held)
    assert not held, f"{person} was erased under a legal hold"
    model.erased_at[person] = world.now


def hold_or_lift(world):
    in_force, (entity, person) = world.model.database.holds, _someone(world)
    lifted = next(iter(in_force), None)

    def still_held(ledger):
        placed = {each.entry for each in ledger.admin_actions(HoldPlaced)}
        return placed - {each.act.hold for each in ledger.admin_actions(HoldLifted)}

    try:
        if lifted is None:
            placed = world.call(lambda ledger: holds.place_hold(ledger, ANA, entity, "Suit.", person=person))
            in_force[placed.hold] = person
        else:
            world.call(lambda ledger: holds.lift_hold(ledger, ANA, lifted, "Settled."))
            del in_force[lifted]
    except Unfinished:  # It may or may not have been recorded.
        world.model.database.holds = {each: in_force.get(each, person) for each in world.call(still_held)}


def switch_off_or_on(world):
    database = world.model.database
    ended, target = min(database.switches, default=None), TargetSelection(entity=_someone(world)[0])
    try:
        if ended is None:
            database.switches.add(world.call(lambda ledger: pause_reuse(ledger, ANA, target, "Drill.")).entry)
        else:
            world.call(lambda ledger: resume_reuse(ledger, ANA, ended, "Over."))
            database.switches.remove(ended)
    except Unfinished:  # It may or may not have been recorded.
        history = world.call(read_history)  # The active controls are refused while one of them is damaged.
        database.switches = {each.entry for each in history.switches} - history.ended_switches.keys()


def purge(world):
    """Only this purge may be refused at the limit."""
    entity = _someone(world)[0]
    target = TargetSelection(entity=entity)
    made = world.call(lambda ledger: purge_cache(ledger, ANA, target, "Leak."), may_refuse=True)
    world.model.database.purges[made.entry] = (entity, len(world.model.served))


def flush_everything(world):
    world.call(lambda ledger: flush_cache(ledger, ANA, None, "Incident.", everything=True))


def obey_the_controls(world):
    world.engine.obey(world.call(active_controls))
    consume(world)
    world.call(lambda ledger: ControlWatcher(ledger).step())


def restart_the_engine(world):
    world.engine.restart(cleanly=world.rng.random() < 0.5)
    consume(world)


def close_a_month(world):
    database, options = world.model.database, CloseOptions("UTC")
    month = month_after(max(database.months)) if database.months else month_of(START)
    ended, first = month_of(world.now) > month, not database.months
    excused = not ended or world.clock_error_ms or world.now <= world.distrusted_until
    try:
        closed = world.call(
            lambda ledger: close_month(ledger, ANA, month, options, first=first), may_refuse=excused
        )
    except Unfinished:  # It may or may not have been recorded.
        closed = next((each for each in world.call(closed_months) if each.month == month), None)
    if closed:
        assert ended, f"{month} was closed before its end"
        due, billed = world.model.unbilled(month), sum(line.amount for line in closed.lines)
        assert billed == sum(world.model.served[each].tokens for each in due), f"{month} closed at {billed}"
        database.months[month] = billed
        database.billed |= due


def back_up(world):
    if not world.database_harmed:
        path = world.folder / f"{len(world.history)}.backup"
        world.call(lambda ledger: create_backup(ledger, ANA, path))
        world.backups.append(path)
        world.model.take_backup()


def restore(world):
    """The cure for a harmed database. The operator starts from an empty one, as often as it takes."""
    for path in world.home.folder.glob("ledger.db*"):
        path.unlink()
    world.database_harmed = True
    world.model.restore()
    restored = world.call(lambda ledger: restore_backup(ledger, ANA, world.backups[-1]), restoring=True)
    assert restored.verification.problem is None
    world.database_harmed = False
    world.engine.send_again()
    consume(world)


def verify(world):
    problem = world.call(lambda ledger: verify_ledger(ledger, ANA).problem)
    assert world.database_harmed or not problem, problem


def rebuild(world):
    world.call(lambda ledger: rebuild_ledger(ledger, ANA))


def rotate_a_key(world):
    purpose = world.rng.choice(("pseudonym", "control", "checkpoint"))
    world.call(lambda ledger: rotate_key(ledger, ANA, purpose))


STEPS = {
    serve: 3,
    serve_and_consume: 4,
    let_time_pass: 3,
    erase_someone: 3,
    hold_or_lift: 1,
    switch_off_or_on: 2,
    purge: 3,
    flush_everything: 0.5,
    obey_the_controls: 1,
    restart_the_engine: 0.5,
    close_a_month: 2,
    archive: 1,
    archive_days_later: 3,
    back_up: 1,
    verify: 1,
    rebuild: 0.3,
    rotate_a_key: 0.5,
}
"""Each step, and how often it is drawn."""


def attempt(world, step):
    world.history.append(step.__name__)
    with suppress(Unfinished):
        step(world)


def _someone(world):
    entity = world.rng.choice(list(PEOPLE))
    return entity, world.rng.choice(PEOPLE[entity])
