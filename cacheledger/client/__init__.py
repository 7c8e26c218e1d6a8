"""The client for applications. Import its names from `cacheledger`: these modules may move."""
