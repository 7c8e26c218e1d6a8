"""The catalogue of reports: each report's name, parameters and the rights that open it.

Each file in `topics` lists its definitions as `REPORTS`, so adding a definition adds a report.
`runner.run_report` runs one. All but `runner` is imported by `cacheledger --help`, so it must not load
a database library.
"""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import import_module

from cacheledger.core.errors import NotFound
from ledger.reports.catalogue import topics
from ledger.reports.catalogue.definition import ReportDefinition


@cache
def all_reports() -> Mapping[str, ReportDefinition]:
    """Returns every report's definition by name, in alphabetical order."""
    reports: dict[str, ReportDefinition] = {}
    for topic in pkgutil.iter_modules(topics.__path__):
        for definition in import_module(f"{topics.__name__}.{topic.name}").REPORTS:
            if definition.name in reports:
                raise ValueError(f"two reports are named {definition.name!r}")
            reports[definition.name] = definition
    return dict(sorted(reports.items()))


def find_report(name: str) -> ReportDefinition:
    if name not in all_reports():
        raise NotFound(f"there is no report {name!r}; the reports are: {', '.join(all_reports())}")
    return all_reports()[name]
