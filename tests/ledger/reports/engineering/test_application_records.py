"""An application's records in lineage."""

from cacheledger.core.application_records import ApplicationRecord, ScoredSegment
from cacheledger.core.events import PrivateFields
from cacheledger.core.keys import pseudonym
from ledger.access import EVERYONE, administrator
from ledger.analytics.reader import LedgerReader
from ledger.reports.compliance.extract import extract
from ledger.reports.engineering.lineage import lineage
from ledger.services.privacy import erasure
from tests.support.events import T0, hit, leaves, send, start

ESCALATED = ApplicationRecord("00000000000000e1", "escalation", "asked")


def carrier(request, *records, **more):
    return hit(request, at=T0 + 5, private=PrivateFields(f"id-{request}", records=records), **more)


def outcomes(ledger):
    with LedgerReader(ledger, EVERYONE) as reader:
        tables = lineage(reader, "asked").tables
    return [row["outcome"] for table in tables if table.key == "outcomes" for row in table.rows]


def test_an_outcome_counts_once_and_only_from_the_requests_own_entity(ledger):
    foreign = carrier("r4", ApplicationRecord("00000000000000e2", "retry", "asked"), entity="beta")
    other = carrier("r5", ApplicationRecord("00000000000000e3", "retry", "asked-later"))
    first = hit("r1", private=PrivateFields("asked"))
    send(ledger, [start(), first, carrier("r2", ESCALATED), carrier("r3", ESCALATED), foreign, other])
    assert outcomes(ledger) == ["escalation"]


def test_records_are_sealed_and_go_with_their_persons_erasure(ledger):
    ana = pseudonym(ledger.home.key("pseudonym"), "person", "alpha", "ana")
    send(ledger, [start(), hit("r1", private=PrivateFields("asked")), carrier("r2", ESCALATED, person=ana)])
    assert outcomes(ledger) == ["escalation"]
    assert not any(b"escalation" in leaf for leaf in leaves(ledger))
    erasure.erase(ledger, administrator("dpo"), "alpha", "asked to", person="ana", wait_s=0)
    assert outcomes(ledger) == []


def test_a_persons_extract_lists_once_what_their_own_requests_carried(ledger):
    ana = pseudonym(ledger.home.key("pseudonym"), "person", "alpha", "ana")
    gate = ApplicationRecord(
        "00000000000000e4", "relevance", None, (ScoredSegment("document", False, 0.25, "other"),), 2
    )
    theirs = [carrier("r2", ESCALATED, gate, person=ana), carrier("r3", ESCALATED, person=ana)]
    send(ledger, [start(), *theirs, carrier("r4", ApplicationRecord("00000000000000e2", "retry", "asked"))])
    with LedgerReader(ledger, EVERYONE) as reader:
        handle = reader.row("SELECT person FROM hits WHERE request = 'r2'")["person"]
        rows = extract(reader, [handle]).table("records").rows
    assert [(row["request"], row["kind"], row["kept"]) for row in rows] == [
        ("r2", "relevance", False),
        ("r2", "escalation", None),
    ]
    assert "other" not in str(rows)
