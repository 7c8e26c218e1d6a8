"""Reports for engineers: what the engines did with each request, and why the cache behaves as it does."""
