"""In the scheduler: hand what the cache does to the tracker process, and nothing more."""
