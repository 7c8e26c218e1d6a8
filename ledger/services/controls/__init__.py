"""Kill switches, purges and exposure limits, as the ledger records them and works out what is in force."""
