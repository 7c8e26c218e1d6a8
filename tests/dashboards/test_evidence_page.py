from tests.support.command import answer
from tests.support.dashboard import figure


def test_the_downloaded_pack_verifies_by_the_command_that_the_page_shows(demo, page, home, tmp_path):
    demo.open(page, "evidence")
    with page.expect_download(timeout=60_000) as download:
        page.get_by_role("button", name="Download the pack").click()
    _, verify, name, *key = page.locator("pre").inner_text().split()
    assert download.value.suggested_filename == name
    download.value.save_as(tmp_path / name)
    found = answer(home, verify, tmp_path / name, *key)
    assert f"{found['entries']:,}" == figure(page, "entries").inner_text()
