"""Applies hooks to vLLM, which has no registry for them."""

import inspect
from collections.abc import Iterable
from functools import wraps
from pkgutil import resolve_name
from typing import Any

from cacheledger.engine.faults import log_fault
from cacheledger.engine.hooks import Hook


def apply_hooks(hooks: Iterable[Hook]) -> list[str]:
    """Returns the targets that this vLLM lacks. A target is written `module:name` or `module:Class.name`."""
    missing = []
    for hook in hooks:
        try:
            _apply(hook)
        except (ImportError, AttributeError) as error:
            log_fault(f"applying the hook on {hook.target}", error)
            missing.append(hook.target)
    return missing


def _apply(hook: Hook) -> None:
    module, _, path = hook.target.partition(":")
    owner_path, _, name = path.rpartition(".")
    owner = resolve_name(f"{module}:{owner_path}")
    original = getattr(owner, name)

    @wraps(original)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return hook(original, *args, **kwargs)

    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    setattr(owner, name, staticmethod(hooked) if is_static else hooked)
