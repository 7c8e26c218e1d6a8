"""Which views a query uses, and that each one applies the reader's own viewer."""

import pytest

from ledger.access import EVERYONE, Viewer
from ledger.analytics.reader import LedgerReader, referenced_views
from tests.support.events import hit, send, start


@pytest.mark.parametrize(
    ("sql", "views"),
    [
        ("FROM hits JOIN private USING (log, entry) WHERE entity = $entity", {"hits", "private"}),
        ("SELECT 'stores' AS misses_by_cause FROM hits -- not reuses", {"hits"}),
        ("FROM unrestricted_stores", {"unrestricted_stores"}),
        ("""SELECT 'é€' FROM "Hits", main.STORES""", {"hits", "stores"}),
    ],
)
def test_only_identifiers_name_a_view(sql, views):
    assert referenced_views(sql) == views


def test_the_viewer_applies_however_a_table_is_spelled(ledger):
    send(ledger, [start(), hit(), hit("r2", "beta")])
    for table in ("HITS", '"hits"', "main.hits", "/* all */hits"):
        for viewer, expected in ((EVERYONE, 2), (Viewer(frozenset({"beta"})), 1), (Viewer(frozenset()), 0)):
            with LedgerReader(ledger, viewer) as reader:
                assert len(reader.rows(f"FROM {table}")) == expected


def test_a_reader_cannot_be_opened_without_a_viewer(ledger):
    with pytest.raises(TypeError, match="viewer"):
        LedgerReader(ledger)
