from cacheledger.home import Home
from tests.support.command import run


def test_dashboards_get_three_keys_again_after_a_rotation_and_never_lose_their_own(home, tmp_path):
    theirs, other = Home(tmp_path / "dashboard"), Home(tmp_path / "other")
    issue = ("keys", "dashboard", "--out", theirs.folder)
    assert "no signing key" in run(home, *issue, status=2).stderr
    for each in (home, other):
        run(each, "init", "--policy", tmp_path / "policy.toml")
    run(home, *issue)
    run(home, "keys", "rotate", "pseudonym")
    run(home, *issue)
    assert theirs.keys("pseudonym") == home.keys("pseudonym")
    files = {each.stem: each.stat().st_mode & 0o777 for each in theirs.folder.glob("keys/*.json")}
    assert files == dict.fromkeys(("batch", "pseudonym", "checkpoint"), 0o600)

    assert "a key that this home lacks" in run(other, *issue, status=2).stderr
    assert theirs.keys("batch") == home.keys("batch")
