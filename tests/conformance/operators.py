"""An operator who sets an enforcing server up for the five teams, with the real commands."""

from contextlib import ExitStack, contextmanager

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.events import Hit
from cacheledger.home import Home
from tests.conformance.rig import ENFORCED_POLICY, ENGINE, GULF
from tests.conformance.teams import TEAMS
from tests.support.command import answer, run
from tests.support.servers import wait_until

SECOND_ENGINE, ABROAD = "dubai-2", "berlin"


class Operator:
    """Sets things up with the real commands, and undoes them for the server's other tests."""

    def __init__(self, rig, undo):
        self.rigs, self._home, self._undo = [rig], rig.home, undo

    def apply_policy(self, text, folder):
        (folder / "applied.toml").write_text(text)
        run(self._home, "policy", "apply", folder / "applied.toml")
        self.wait()

    def create_key(self, *whose):
        created = answer(self._home, "api-keys", "create", *whose)
        self._undo.callback(run, self._home, "api-keys", "revoke", created["id"])
        self.wait()
        return created["key"]

    def approve(self, prompt, folder):
        (folder / "prompt.txt").write_text(prompt)
        run(self._home, "public-prompts", "add", folder / "prompt.txt")
        self._undo.callback(run, self._home, "public-prompts", "remove", "prompt")
        self.wait()

    def wait(self):
        for rig in self.rigs:
            rig.wait_for_ack(self.rigs[0].ledger.sizes()[ADMIN_LOG] - 1)

    def flush(self):
        for rig in self.rigs:
            rig.server.flush_cache()

    def hit(self, reply):
        """Returns the rig that served a reply, and its event."""

        def found():
            hits = ((rig, hit) for rig in self.rigs for hit in rig.read(Hit))
            return next((each for each in hits if each[1].private.request_id == reply.id), None)

        return wait_until(found, f"the hit of {reply.id}", 30)


def starter_policy(folder):
    """The policy that `init` writes, with our entities and engines added."""
    run(Home(folder / "new"), "init", "--policy", folder / "policy.toml")
    entities = dict.fromkeys((*TEAMS, GULF), "ae") | {ABROAD: "de"}
    added = {"entities": entities, "engines": dict.fromkeys((ENGINE, SECOND_ENGINE), "ae")}
    text = (folder / "policy.toml").read_text()
    for table, rows in added.items():
        lines = "".join(f'{name} = {{ jurisdiction = "{place}" }}\n' for name, place in rows.items())
        text = text.replace(f"\n[{table}]\n", f"\n[{table}]\n{lines}")
    return text


@contextmanager
def operating(rig, folder, addition=""):
    """An operator who has put the starter policy in force, with this addition."""
    with ExitStack() as undo:
        operator = Operator(rig, undo)
        undo.callback(operator.flush)
        undo.callback(operator.apply_policy, ENFORCED_POLICY, folder)
        operator.apply_policy(starter_policy(folder) + addition, folder)
        yield operator
