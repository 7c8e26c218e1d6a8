"""Mirrors an engine's prefix cache, to find which request computed each cached token.

The tracker does no I/O: time is an argument, and events go to a callable. The plugin, replay and the demo
all use it. `__main__` and `metrics` run it as a process beside a scheduler.
"""
