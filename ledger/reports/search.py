"""Finds what a typed id or name stands for: a request, case, entity, project, document or person."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cacheledger.core.errors import BadInput, NotFound
from ledger.access import Principal, Right
from ledger.analytics.coverage import coverage
from ledger.analytics.entities import entities_in_traffic
from ledger.analytics.near_misses import ids_resembling
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import LedgerReader
from ledger.reports.catalogue.definition import ANY_READER
from ledger.reports.display_names import DisplayNames
from ledger.reports.engineering.request_lookup import TraceMatch, find_request
from ledger.reports.model import Column, Report, Table
from ledger.services.cases.grouping import find_case
from ledger.services.controls.targets import has_pseudonym_key
from ledger.services.privacy.subject_search import entities_with_subject

MAX_TEXT_LENGTH = 1000
_MAX_NAME_LENGTH = 100
"""Longer text is no slip for a name, and trying its near misses would take long."""
_CASE_ID = re.compile(r"(c-)?[0-9a-f]{12}", re.IGNORECASE)
_COLUMNS = (
    Column("kind", "Kind"),
    Column("name", "Name"),
    Column("entity", "Entity"),
    Column("id", "Id", "id", "What other reports take. Empty where that is the text that was searched for."),
)


class SearchMatch(NamedTuple):
    kind: str
    name: str | None = None
    entity: str | None = None
    id: str | None = None


def search(reader: LedgerReader, principal: Principal, text: str) -> Report:
    """Each kind is searched within the entities of the rights that show it. People are left out."""
    text, matches = _checked(text), list[SearchMatch]()
    for rights, find in _SEARCHES:
        if viewer := principal.with_any(*rights):
            with reader.for_viewer(viewer) as limited:
                matches += find(limited, principal, text)
    return _report("Search", reader, matches)


def person_search(reader: LedgerReader, principal: Principal, text: str) -> Report:
    """The search is recorded in the admin log, without the id."""
    entities = entities_with_subject(reader, principal, "person", _checked(text))
    return _report("Search for a person", reader, [SearchMatch("person", entity=each) for each in entities])


def _checked(text: str) -> str:
    text = text.strip()
    if not (text and text.isprintable() and len(text) <= MAX_TEXT_LENGTH):
        raise BadInput(f"search for one line of text, of at most {MAX_TEXT_LENGTH:,} characters")
    return text


def _report(title: str, reader: LedgerReader, matches: list[SearchMatch]) -> Report:
    table = Table("matches", "Matches", _COLUMNS, [each._asdict() for each in matches], "Nothing matches.")
    return Report(title, coverage(reader), tables=[table])


def _requests(reader: LedgerReader, _: Principal, text: str) -> Iterator[SearchMatch]:
    try:
        found = find_request(reader, text)
    except NotFound:
        return
    except BadInput:
        yield SearchMatch("request", "Several requests with this id")
        return
    if isinstance(found, TraceMatch):
        yield SearchMatch("request", "The requests of this trace", id=found.id)
    else:
        yield SearchMatch("request", found.get("request_id"), found["entity"], found["request"])


def _cases(reader: LedgerReader, _: Principal, text: str) -> Iterator[SearchMatch]:
    if _CASE_ID.fullmatch(text):
        with suppress(NotFound):
            case = find_case(reader, text).key.id
            yield SearchMatch("case", case, id=case)


def _entities_and_projects(reader: LedgerReader, _: Principal, text: str) -> Iterator[SearchMatch]:
    names, limit = DisplayNames(reader.policies, ZoneInfo("UTC")), reader.viewer.entities
    own = limit or entities_in_traffic(reader) | names.entities.keys()
    projects: dict[str, dict[str, str]] = {entity: {} for entity in sorted(own)}
    in_traffic = reader.rows(f"SELECT DISTINCT entity, project FROM {roll_up_sql('traffic')}")
    for entity, project in [*names.projects, *((row["entity"], row["project"]) for row in in_traffic)]:
        if project and entity in projects:
            projects[entity][project] = names.projects.get((entity, project), project)

    def matching(named: dict[str, str]) -> list[str]:
        if len(text) <= _MAX_NAME_LENGTH and (similar := ids_resembling(text, named)):
            return similar
        return [key for key, name in named.items() if text in (key, name)]

    entities = {entity: names.entities.get(entity, entity) for entity in projects}
    yield from (SearchMatch("entity", entities[each], each, each) for each in matching(entities))
    for entity, named in projects.items():
        yield from (SearchMatch("project", named[each], entity, each) for each in matching(named))


def _documents(reader: LedgerReader, principal: Principal, text: str) -> Iterator[SearchMatch]:
    if has_pseudonym_key(reader.ledger):
        for entity in entities_with_subject(reader, principal, "document", text):
            yield SearchMatch("document", entity=entity)


_Finder = Callable[[LedgerReader, Principal, str], Iterator[SearchMatch]]
_SEARCHES: tuple[tuple[tuple[Right, ...], _Finder], ...] = (
    (("compliance", "engineering"), _requests),
    (("compliance",), _cases),
    (("compliance",), _documents),
    (ANY_READER, _entities_and_projects),
)
