"""Applications that nobody rewrote keep their hits, on tau-bench's conversations."""

from tests.conformance.operators import operating
from tests.conformance.teams import TEAMS, teams_check


def test_five_teams_keep_their_hits_with_an_api_key_each(enforcing, plugin_off, shared_data, tmp_path):
    with operating(enforcing, tmp_path) as operator:
        keys = {team: operator.create_key("--entity", team) for team in TEAMS}
        check = teams_check(shared_data, operator, plugin_off, tmp_path)
        check(f"direct-{enforcing.engine.name}", enforcing.server.url, keys)
