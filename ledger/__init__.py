"""The ledger, from the top: reports, services, analytics and the store."""
