"""In vLLM's engine core: forks the block hashes, and reports what the cache does."""
