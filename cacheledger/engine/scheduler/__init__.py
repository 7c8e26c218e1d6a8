"""In the engine's scheduler: passes what the cache does to the tracker process."""
