import pytest
import sqlalchemy

from tests.support import tiers


def test_each_test_gets_an_empty_database(database_url):
    engine = sqlalchemy.create_engine(database_url)
    assert sqlalchemy.inspect(engine).get_table_names() == []
    engine.dispose()


def test_postgres_keeps_its_data_over_a_crash(postgres, postgres_url):
    engine = sqlalchemy.create_engine(postgres_url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE kept AS SELECT 7 AS n")
    postgres.kill()
    postgres.start()
    with engine.begin() as connection:
        assert connection.exec_driver_sql("SELECT n FROM kept").scalar() == 7


def test_pages_are_1280_wide(page):
    assert page.evaluate("window.innerWidth") == 1280


@pytest.mark.parametrize(("required", "outcome"), [("", pytest.skip), ("1", pytest.fail)])
def test_a_missing_tier_skips_unless_tiers_are_required(monkeypatch, required, outcome):
    monkeypatch.setenv("CACHELEDGER_REQUIRE_TIERS", required)
    with pytest.raises(outcome.Exception, match="the moon tier is missing: fly there"):
        tiers.require("moon", False, "fly there")
