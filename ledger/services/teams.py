"""Sets up a new ledger's first teams: a policy that lists them, and an API key for each."""

from collections.abc import Iterator, Sequence

from cacheledger.core.errors import BadInput
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.api_keys import NewApiKey, create_api_key
from ledger.services.policies import apply_policy, check_policy
from ledger.services.transaction import MAX_NAME_LENGTH, is_valid_name


def checked_names(field: str, given: Sequence[str]) -> list[str]:
    """Returns the names without the spaces around them. An error names `field`."""
    if not all(map(is_valid_name, given)):
        raise BadInput(f"give {field} a name of 1 to {MAX_NAME_LENGTH} printable characters")
    names = [name.strip() for name in given]
    if len(set(names)) < len(names):
        raise BadInput(f"{field} gives the same name twice")
    return names


def check_first_policy(ledger: Ledger, principal: Principal, text: str) -> list[str]:
    """Returns the policy's entities, or raises as `set_up_teams` would. Nothing is changed."""
    principal.require("compliance", None)
    principal.require("operate", None)
    if ledger.policies().versions:
        raise BadInput(
            "this ledger already has a policy; add the team to its [entities], apply it, and run "
            "`cacheledger api-keys create`"
        )
    return list(check_policy(principal, text, "the policy for these teams").policy.entities)


def set_up_teams(
    ledger: Ledger, principal: Principal, text: str, source: str
) -> Iterator[tuple[str, NewApiKey]]:
    """Applies the policy. The result yields each entity's key as it is made, so a failure loses none."""
    teams = check_first_policy(ledger, principal, text)
    apply_policy(ledger, principal, text, source)
    return ((team, create_api_key(ledger, principal, entity=team)) for team in teams)
