"""The pages. Each file here defines one `VIEW`, and adding a file adds a page."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from dashboards.parts.visit import Visit

Group = Literal["", "Compliance", "Finance", "Engineering"]


@dataclass(frozen=True)
class View:
    path: str
    """In the URL, so links rely on it."""
    title: str
    group: Group
    draw: Callable[[Visit], None]
    order: int = 0
    """Within its group."""


def grouped() -> dict[Group, list[View]]:
    found = [
        importlib.import_module(f"{__name__}.{each.name}").VIEW for each in pkgutil.iter_modules(__path__)
    ]
    found.sort(key=lambda view: view.order)
    return {group: [view for view in found if view.group == group] for group in get_args(Group)}
