"""The description of a probe that is ready to run."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from cacheledger.core.probes import ProbeArm, ProbeCheck
from cacheledger_app.probes.engine_client import EngineClient


class Probe(NamedTuple):
    name: str
    tenants: Sequence[str]
    """The test tenants that it sends requests as."""
    check_names: Sequence[str]
    """Every check that it sets out to make, in the order in which they are reported."""
    run: Callable[[EngineClient], Iterable[ProbeCheck | ProbeArm]]
