"""PostgreSQL as its administrators may have set it up, and what it really leaves in its files."""

import secrets
from contextlib import closing, contextmanager

import psycopg
import pytest
from sqlalchemy import delete, insert, make_url, select, text

from cacheledger.core.errors import BadInput, Unavailable
from ledger.store import scrub, tables
from ledger.store.database import Database

pytestmark = pytest.mark.postgres


def session(url):
    return psycopg.connect(url.replace("+psycopg", ""), autocommit=True)


def moved(url, **parts):
    return make_url(url).set(**parts).render_as_string(hide_password=False)


def add_person(database, pseudonym):
    row = {"handle": "p-1", "pseudonym": pseudonym, "kind": "person", "key": b"KEY-" + pseudonym.encode()}
    with database.writing() as connection:
        connection.execute(insert(tables.vault).values(row))


def forget_person(database):
    with database.writing() as connection:
        connection.execute(delete(tables.vault).where(tables.vault.c.handle == "p-1"))


@contextmanager
def with_person(url):
    """The database, and whether the vault's file or the planner's statistics still hold the person."""
    pseudonym = secrets.token_hex(12)

    def left():
        with session(url) as admin:
            admin.execute("CHECKPOINT")
            files = "SELECT pg_read_binary_file(pg_relation_filepath(%s))"
            held = [admin.execute(files, [name]).fetchone()[0] for name in ("vault", "pg_statistic")]
        return any(pseudonym.encode() in each for each in held)

    with closing(Database(url)) as database:
        add_person(database, pseudonym)
        yield database, left


def test_writes_are_durable_and_see_earlier_commits_whatever_the_defaults(postgres_url):
    with session(postgres_url) as admin:
        for setting in ("synchronous_commit = off", "default_transaction_isolation = serializable"):
            admin.execute(f"ALTER DATABASE {make_url(postgres_url).database} SET {setting}")
    with closing(Database(postgres_url)) as database:
        for brief in [False, True] * 7:  # psycopg prepares a statement that comes often.
            with database.writing(brief=brief) as connection:
                assert connection.scalar(text("SHOW synchronous_commit")) == "on"
                assert connection.scalar(text("SHOW transaction_isolation")) == "read committed"
        with database.reading() as connection:
            assert connection.scalar(text("SHOW transaction_isolation")) == "repeatable read"


def test_any_name_is_kept_or_the_databases_encoding_is_refused(postgres_url):
    with session(postgres_url) as admin:
        for encoding in ("sql_ascii", "latin1"):
            admin.execute(f"CREATE DATABASE {encoding} ENCODING '{encoding}' TEMPLATE template0")
    with closing(Database(moved(postgres_url, database="sql_ascii"))) as database:
        add_person(database, "دبي")
        with database.reading() as connection:
            assert "دبي" in connection.scalars(select(tables.vault.c.pseudonym)).all()
    with pytest.raises(BadInput, match="encoding LATIN1"):
        Database(moved(postgres_url, database="latin1"))


def test_a_scrub_is_not_done_while_an_older_transaction_keeps_the_row_in_the_file(postgres_url, monkeypatch):
    with with_person(postgres_url) as (database, left), session(postgres_url) as other:
        other.execute("ANALYZE")
        other.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        other.execute("SELECT 1")  # It has a snapshot, and no lock on the vault.
        forget_person(database)
        with monkeypatch.context() as impatient:
            impatient.setattr(scrub, "_TRIES", 1)
            assert (database.scrub(), left()) == (False, True)
        other.execute("COMMIT")
        assert (database.scrub(), left()) == (True, False)


def test_a_running_import_is_not_in_a_scrubs_way(postgres_url):
    with with_person(postgres_url) as (database, left), database.exclusive_job("usage") as still_alone:
        for _ in range(8):
            still_alone()
        forget_person(database)
        assert (database.scrub(), left()) == (True, False)


def test_a_role_that_may_not_rewrite_the_vault_is_told_so(postgres_url):
    Database(postgres_url).close()
    role, password = f"clerk_{secrets.token_hex(4)}", secrets.token_hex(8)
    with session(postgres_url) as admin:
        admin.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
        admin.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
    clerks = Database(moved(postgres_url, username=role, password=password))
    with closing(clerks), pytest.raises(Unavailable, match="the role that owns"):
        clerks.scrub()
