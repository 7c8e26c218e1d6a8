"""The dashboards' active sign-ins."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "sign_ins",
        Column("digest", Text, primary_key=True),
        Column("browser", Text, nullable=False),
        Column("started_at", BigInteger, nullable=False),
    )
