"""Adds people's drafts of the policy, and the HTTP API's idempotency keys."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer, LargeBinary, Text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "policy_drafts",
        Column("author", Text, primary_key=True),
        Column("base_version", Integer, nullable=False),
        Column("saved_at", BigInteger, nullable=False),
        Column("text", Text, nullable=False),
    )
    op.create_table(
        "idempotency_keys",
        Column("digest", Text, primary_key=True),
        Column("request_digest", Text, nullable=False),
        Column("started_at", BigInteger, nullable=False),
        Column("response", LargeBinary),
    )
    op.create_index("idempotency_keys_by_age", "idempotency_keys", ["started_at"])
