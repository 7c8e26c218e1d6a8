"""Mirrors an engine's prefix cache, to name the request that computed each cached token.

Pure: time is an argument, and events leave through a callable. The plugin, replay and demo all use it.
"""
