from base64 import b64encode

import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.events import PrivateFields
from ledger.access import EVERYONE, Viewer, administrator
from ledger.analytics.reader import LedgerReader
from ledger.reports.compliance.incident import find_subject
from ledger.reports.engineering.lineage import lineage
from ledger.reports.model import Page
from tests.support.command import run
from tests.support.events import T0, hit, send, start

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
WRAPPED_BY_LITELLM = (
    "resp_" + b64encode(b"litellm:custom_llm_provider:openai;model_id:31;response_id:resp_abc").decode()
)


@pytest.fixture
def traced(ledger):
    callers = {1: "alpha", 2: "beta", 3: "alpha"}
    hits = [hit(f"r{n}", callers[n], at=T0 + n, private=PrivateFields("same", TRACE)) for n in callers]
    send(ledger, [start(), *hits])
    return ledger


def test_a_trace_lists_its_requests_in_order_and_by_page(traced):
    with LedgerReader(traced, EVERYONE) as reader:
        table = lineage(reader, TRACE, Page(2, 2)).table("requests")
    assert (table.total_rows, [row["request"] for row in table.rows]) == (3, ["r3"])
    assert "Requests of this trace" in run(traced.home, "lineage", TRACE).stdout


@pytest.mark.parametrize(
    "pasted", [TRACE.upper(), f"00-{TRACE}-00f067aa0ba902b7-01", f"Traceparent: 00-{TRACE}-{'1' * 16}-00\n"]
)
def test_a_trace_id_may_be_in_capitals_or_in_its_header(traced, pasted):
    with LedgerReader(traced, EVERYONE) as reader:
        found = lineage(reader, pasted)
    assert (found.value("trace_id"), found.value("request_count")) == (TRACE, 3)


def test_a_trace_shows_a_limited_viewer_only_its_own_requests(traced):
    with LedgerReader(traced, Viewer(frozenset({"alpha"}))) as reader:
        assert [row["request"] for row in lineage(reader, TRACE).table("requests").rows] == ["r1", "r3"]


def test_a_request_id_that_was_used_twice_is_refused_with_the_handles(traced):
    with LedgerReader(traced, EVERYONE) as reader, pytest.raises(BadInput, match="r1, r2, r3"):
        lineage(reader, "same")


@pytest.fixture
def behind_a_gateway(ledger):
    def sent(number, request_id, *header_ids):
        private = PrivateFields(request_id, header_ids=header_ids)
        return hit(f"r{number}", "alpha", at=T0 + number, private=private)

    hits = [
        sent(1, "resp_abc", "edge-1", "call-1"),
        sent(2, "two", "resp_abc", "retried"),
        sent(3, "three", "retried"),
    ]
    send(ledger, [start(), *hits])
    return ledger


@pytest.mark.parametrize("wanted", ["edge-1", "call-1", "resp_abc", WRAPPED_BY_LITELLM])
def test_a_gateways_id_finds_the_request_and_never_hides_a_response_id(behind_a_gateway, wanted):
    with LedgerReader(behind_a_gateway, EVERYONE) as reader:
        assert lineage(reader, wanted).value("request") == "r1"
        assert find_subject(reader, administrator("ana"), "request", wanted).handles == ("r1",)


def test_a_header_id_that_was_sent_twice_is_refused_with_the_handles(behind_a_gateway):
    with LedgerReader(behind_a_gateway, EVERYONE) as reader, pytest.raises(BadInput, match="r2, r3"):
        lineage(reader, "retried")


def test_a_header_id_finds_nothing_for_another_entitys_viewer(behind_a_gateway):
    viewer = Viewer(frozenset({"beta"}))
    with LedgerReader(behind_a_gateway, viewer) as reader, pytest.raises(BadInput, match="no finished"):
        lineage(reader, "edge-1")
