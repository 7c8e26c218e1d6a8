"""Describes transfer permissions for reports: their terms, and the one that expired last."""

from datetime import date
from typing import Any

from cacheledger.core.policy.model import Permission, Policy


def permission_terms(permission: Permission | None) -> dict[str, Any]:
    if permission is None:
        return {"permission": None, "basis": None, "valid_until": None}
    until = None if permission.valid_until == date.max else permission.valid_until.isoformat()
    return {"permission": permission.id, "basis": permission.basis, "valid_until": until}


def last_expired_permission(
    policy: Policy, source: str, target: str, sensitivity: str, day: date
) -> Permission | None:
    """Returns the last permission for this direction and sensitivity that expired before `day`."""
    ended = (
        each
        for each in policy.transfers
        if (each.source, each.target) == (source, target)
        and sensitivity in each.sensitivities
        and each.valid_until < day
    )
    return max(ended, key=lambda each: each.valid_until, default=None)
