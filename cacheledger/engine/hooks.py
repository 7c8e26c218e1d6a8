"""Wraps a call inside an engine so that a fault in our code never raises into the engine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cacheledger.engine.faults import RequestRefused, log_fault
from cacheledger.engine.startup import report_startup_fault


@dataclass(frozen=True, slots=True)
class Hook:
    """`before` and `after` get the call's own arguments. `result` gets its result first, and replaces it."""

    target: str
    before: Callable[..., object] | None = None
    after: Callable[..., object] | None = None
    result: Callable[..., object] | None = None
    on_fault: Callable[[], object] | None = None
    around: Callable[..., object] | None = None
    """Replaces the call, and gets the original first. Its errors propagate, so that it can fail closed."""
    at_startup: bool = False
    """The engine makes this call as it starts, so a fault in the hook stops it if it is enforcing."""

    def __call__(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self.around:
            return self.around(original, *args, **kwargs)
        if self.before:
            self._guarded(self.before, args, kwargs)
        value = original(*args, **kwargs)
        if self.after:
            self._guarded(self.after, args, kwargs)
        if self.result and (replaced := self._guarded(self.result, (value, *args), kwargs)) is not None:
            return replaced
        return value

    def _guarded(self, step: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return step(*args, **kwargs)
        except RequestRefused:
            raise
        except Exception as error:
            log_fault(f"the hook on {self.target}", error)
            if self.at_startup:
                report_startup_fault(f"the hook on {self.target}", error)
            if self.on_fault:
                self.on_fault()
            return None
