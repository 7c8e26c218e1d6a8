"""The current schema. The migrations create it, and a test checks that the two agree."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, MetaData, Table, Text

metadata = MetaData()

identity = Table("identity", metadata, Column("name", Text, primary_key=True))

key_names = Table(
    "key_names",
    metadata,
    Column("purpose", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("number", Integer, nullable=False),
)

# The logs. The database refuses to change or delete a row of `bundles`, `nodes` or `checkpoints`, except to
# delete a bundle or checkpoint that a row of `removal_gates` covers. No gate is ever committed.
logs = Table(
    "logs",
    metadata,
    Column("name", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("edge", LargeBinary, nullable=False),
)
bundles = Table(
    "bundles",
    metadata,
    Column("log", Text, primary_key=True),
    Column("first", BigInteger, primary_key=True),
    Column("count", Integer, nullable=False),
    Column("root", LargeBinary, nullable=False),
    Column("data", LargeBinary, nullable=False),
)
nodes = Table(
    "nodes",
    metadata,
    Column("log", Text, primary_key=True),
    Column("level", Integer, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("hash", LargeBinary, nullable=False),
)
checkpoints = Table(
    "checkpoints",
    metadata,
    Column("log", Text, primary_key=True),
    Column("size", BigInteger, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("signed_at", BigInteger, nullable=False),
    Column("note", Text, nullable=False),
)
removal_gates = Table(
    "removal_gates",
    metadata,
    Column("log", Text, primary_key=True),
    Column("first", BigInteger, nullable=False),
    Column("last", BigInteger, nullable=False),
)
# The files in storage that hold the first entries of each log. `ArchiveFile` explains the columns.
archive_files = Table(
    "archive_files",
    metadata,
    Column("log", Text, primary_key=True),
    Column("first", BigInteger, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("day", BigInteger, nullable=False),
    Column("name", Text, nullable=False),
    Column("sha256", Text, nullable=False),
    Column("tail", LargeBinary, nullable=False),
    Column("expired", Boolean, nullable=False),
)
# How far each log's bundles have been merged, and its checkpoints thinned.
compacted = Table(
    "compacted",
    metadata,
    Column("log", Text, primary_key=True),
    Column("part", Text, primary_key=True),
    Column("size", BigInteger, nullable=False),
)

# Primary data outside the logs, since it must be deletable.
vault = Table(
    "vault",
    metadata,
    Column("handle", Text, primary_key=True),
    Column("pseudonym", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("entity", Text),
    Column("key", LargeBinary, nullable=False),
)
tombstones = Table(
    "tombstones",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("erased_at", BigInteger, primary_key=True),
)
# The pseudonyms that engines match, while a kill switch is active or a purge is open.
switch_targets, purge_targets = (
    Table(
        name,
        metadata,
        Column("entry", BigInteger, primary_key=True, autoincrement=False),
        Column("target", LargeBinary, nullable=False),
    )
    for name in ("switch_targets", "purge_targets")
)
# Dead letters.
set_aside = Table(
    "set_aside",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("log", Text, nullable=False),
    Column("received", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
    Column("sealed", LargeBinary),
)
# The read position in each partition or spool stream, and the token of the consumer that may advance it.
positions = Table(
    "positions",
    metadata,
    Column("source", Text, primary_key=True),
    Column("position", BigInteger),
    Column("claim", Text, nullable=False),
)

# The state of each alert's delivery. Only a destination's name is stored.
outbox = Table(
    "outbox",
    metadata,
    Column("alert", Text, primary_key=True),
    Column("destination", Text, primary_key=True),
    Column("state", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", BigInteger, nullable=False),
    Column("tried_at", BigInteger),
    Column("outcome", Text),
)

# The dashboards' active sign-ins. `browser` is the digest of the first one that the same browser made.
sign_ins = Table(
    "sign_ins",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("browser", Text, nullable=False),
    Column("started_at", BigInteger, nullable=False),
)

# Each person's unfinished policy, with the version that it started from.
policy_drafts = Table(
    "policy_drafts",
    metadata,
    Column("author", Text, primary_key=True),
    Column("base_version", Integer, nullable=False),
    Column("saved_at", BigInteger, nullable=False),
    Column("text", Text, nullable=False),
)

# The HTTP API's recent actions, by a digest of the caller and their key. One that is running has no response.
idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("request_digest", Text, nullable=False),
    Column("started_at", BigInteger, nullable=False),
    Column("response", LargeBinary),
    Index("idempotency_keys_by_age", "started_at"),
)

# The lists of the projections' files in storage.
manifests = Table(
    "manifests",
    metadata,
    Column("generation", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("content", LargeBinary, nullable=False),
)

# The fold's state, and the admin log's index (`acts`), which a rebuild derives from the logs.
boots = Table(
    "boots",
    metadata,
    Column("boot", Text, primary_key=True),
    Column("state", LargeBinary, nullable=False),
)
batches = Table(
    "batches",
    metadata,
    Column("boot", Text, primary_key=True),
    Column("first", BigInteger, primary_key=True),
    Column("digest", Text, nullable=False),
)
engine_events = Table(
    "engine_events",
    metadata,
    Column("boot", Text, primary_key=True),
    Column("sequence", BigInteger, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("at_ms", BigInteger, nullable=False),
    Column("number", BigInteger),
    Column("event", LargeBinary, nullable=False),
    Index("engine_events_by_kind", "kind", "number"),
)
acts = Table(
    "acts",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("entry", BigInteger, primary_key=True),
)
