"""cacheledger: whose cached state served whom, where it sat, and who pays."""
