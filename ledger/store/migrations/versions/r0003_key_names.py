"""Adds the names of the ledger's keys. A home records its own when it next opens the ledger."""

from alembic import op
from sqlalchemy import Column, Integer, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "key_names",
        Column("purpose", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("number", Integer, nullable=False),
    )
