"""Sums quantities in DuckDB over intervals in which no price changes, then prices them in Decimal."""
