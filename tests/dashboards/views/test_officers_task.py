"""A compliance officer's main task, by links alone."""

import re

from tests.support.command import answer
from tests.support.pages import open_page, text_of


def test_an_officer_goes_from_the_overview_to_a_case_its_request_its_proof_and_a_pack(
    demo_ledger, home, tmp_path
):
    page = open_page(demo_ledger)
    page.follow(page.links(to="cases")[0])
    [case] = page.links(page.row("Cases", "Brévanne", "Falkenried"))
    page.follow(case)
    assert "Cached data was served to another entity" in " ".join(map(text_of, page.html.iter("h2")))

    page.follow(page.links(page.row("Its findings", "Served to another entity"))[0])
    assert "lost-salt-2" in page.text
    page.follow("Verify this entry")
    [entry] = re.findall(r"(Entry \d+) is verified", page.text)
    assert "Falkenried" in page.rows(entry)[0]["What happened"]

    page.follow(case)
    page.follow("Evidence pack of Société Brévanne")
    _, verify, name, *key = page.app.code[0].value.split()
    assert name == "brevanne.pack"
    (tmp_path / name).write_bytes(page.download("Download the pack"))
    found = answer(home, verify, tmp_path / name, *key)
    assert f"{found['entries']:,}" == page.figures["entries"]
