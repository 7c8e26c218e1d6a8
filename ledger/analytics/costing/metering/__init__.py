"""Quantities from DuckDB, summed over spans in which no price changes, and then priced in Decimal."""
