"""The logs as flat Parquet tables. They are derived data, so any host may build or delete its own copy."""

from ledger.analytics.projections.builder import catch_up, rebuild, repair

__all__ = ["catch_up", "rebuild", "repair"]
