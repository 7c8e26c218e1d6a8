"""Reports for engineers: why the cache behaves as it does."""
