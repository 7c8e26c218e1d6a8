"""The receiving side: reads a transport and folds it into the ledger."""
