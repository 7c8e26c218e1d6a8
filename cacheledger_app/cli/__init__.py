"""The `cacheledger` command. It parses flags, calls a service or a report, and prints the result."""
