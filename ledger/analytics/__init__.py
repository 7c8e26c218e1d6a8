"""The read side of the ledger: projections, the reader that queries them, coverage and costing."""
