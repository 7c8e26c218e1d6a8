"""One view of the ledger for one viewer, and how complete it is. Reports and acts both read through it."""
