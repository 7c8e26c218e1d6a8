"""Runs the command in this process."""

import json

from typer.testing import CliRunner

from cacheledger.cli import app


def run(home, *arguments, status=0):
    environment = {
        "CACHELEDGER_HOME": str(home.folder),
        "CACHELEDGER_DATABASE_URL": home.database_url,
        "CACHELEDGER_KAFKA_URL": home.kafka_url,
    }
    result = CliRunner().invoke(
        app, [str(each) for each in arguments], env=environment, catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result


def answer(home, *arguments, status=0):
    return json.loads(run(home, *arguments, "--json", status=status).stdout)
