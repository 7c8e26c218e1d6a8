"""The logs, the vault and the fold's state, on SQLite or PostgreSQL."""
