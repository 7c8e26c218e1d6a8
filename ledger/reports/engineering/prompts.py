"""Prompts as rows of fingerprints, which is all that the ledger knows of their content."""

from typing import NamedTuple

import msgspec

from ledger.analytics.newest_requests import count_requests, start_of_newest_requests
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.engineering.projects import ProjectFilters, whole_entity
from ledger.reports.model import Figure

MAX_REQUESTS = 20_000
MAX_SEGMENTS = 400_000


class FingerprintedSegment(NamedTuple):
    """One segment of a prompt, with a fingerprint in place of its text."""

    segment: int
    type: str
    scope: str
    tokens: int
    cached: int
    fingerprint: str
    document: str | None
    version: str | None


_decode_segments = msgspec.json.Decoder(list[FingerprintedSegment]).decode


class FingerprintedPrompt(NamedTuple):
    request: str
    at_ms: int
    engine: str
    boot: str
    """Each boot of each replica has a cache of its own."""
    model: str
    entity: str | None
    project: str | None
    agent: str | None
    answer: str | None
    """The output's fingerprint, unless the request was cut short."""
    segments: list[FingerprintedSegment]


class PromptSample(NamedTuple):
    prompts: list[FingerprintedPrompt]
    """The oldest first."""
    requests: int
    """The number of requests in the period, including those not compared."""

    @property
    def figure(self) -> Figure:
        meaning = "Requests with a fingerprint for every segment. Erased and imported requests have none."
        return Figure("compared_requests", "Requests compared", len(self.prompts), "count", meaning)

    @property
    def notes(self) -> list[str]:
        if len(self.prompts) == self.requests:
            return []
        return [
            f"{len(self.prompts):,} of the period's {self.requests:,} requests were compared: the newest "
            f"with fingerprints, up to {MAX_REQUESTS:,} requests or {MAX_SEGMENTS:,} segments. "
            "Choose a period, an entity or a project to see others."
        ]


def newest_prompts(reader: LedgerReader, filters: Filters) -> PromptSample:
    total = count_requests(reader, filters)
    last = f"SELECT at_ms FROM {_private_sql(filters)} ORDER BY at_ms DESC LIMIT 1 OFFSET {MAX_REQUESTS - 1}"
    since = filters.period.start
    for requests in (2 * MAX_REQUESTS, total) if total > MAX_REQUESTS else ():  # Some have no fingerprints.
        with reader.scan_between(start_of_newest_requests(reader, filters, requests), filters.period.end):
            if found := reader.rows(last, filters):
                since = found[0]["at_ms"]
                break
    with reader.scan_between(since, filters.period.end):
        return PromptSample(_prompts_since(reader, filters, since), total)


def _private_sql(filters: Filters) -> str:
    """The private rows of the chosen requests. Only a request's hit names its project."""
    rows = f"(FROM private WHERE {whole_entity(filters).where('entity')})"
    if isinstance(filters, ProjectFilters):
        return f"{rows} SEMI JOIN (FROM hits WHERE {filters.where('entity')}) USING (log, entry)"
    return rows


def _prompts_since(reader: LedgerReader, filters: Filters, since: int) -> list[FingerprintedPrompt]:
    recent = f"{whole_entity(filters).where('entity')} AND at_ms >= {since}"
    rows = reader.rows(
        f"""WITH sampled AS (
            SELECT log, entry, request, at_ms, fingerprints, versions, answer
            FROM {_private_sql(filters)} WHERE at_ms >= {since}
            WINDOW newest AS (ORDER BY at_ms DESC, request DESC)
            QUALIFY row_number() OVER newest <= {MAX_REQUESTS}
                AND sum(len(fingerprints)) OVER newest <= {MAX_SEGMENTS}
        ), segmented AS (
            SELECT log, entry, answer, string_agg(json_array(segment, type, scope, tokens, cached, digest,
                document, version), ',') AS segments_json
            FROM (
                SELECT *, coalesce(fingerprint, fingerprints[segment + 1]) AS digest,
                    versions[segment + 1] AS version
                FROM sampled JOIN (FROM segments WHERE {recent}) USING (log, entry)
            ) GROUP BY ALL HAVING count(digest) = count(*)
        )
        SELECT request, at_ms, engine, boot, model, entity, project, agent,
            CASE WHEN status = 'finished' THEN answer END AS answer, segments_json
        FROM segmented JOIN (FROM hits WHERE {recent}) USING (log, entry) ORDER BY at_ms, request""",
        filters,
    )
    for row in rows:
        row["segments"] = sorted(_decode_segments(f"[{row.pop('segments_json')}]"))
    return [FingerprintedPrompt(**row) for row in rows]
