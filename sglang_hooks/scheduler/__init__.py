"""Hooks on SGLang's scheduler, which translate cache events, fork keys, evict and read the settings."""
