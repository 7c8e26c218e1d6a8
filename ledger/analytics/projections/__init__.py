"""The logs as flat Parquet tables. All of it is derived, so any host may build its own or throw it away."""

from ledger.analytics.projections.builder import catch_up, rebuild

__all__ = ["catch_up", "rebuild"]
