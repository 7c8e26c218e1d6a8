"""The sending side: numbers events, batches them and writes them to the spool."""
