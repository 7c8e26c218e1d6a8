"""Wires our own services together: the command, the demo, the doctor and the live probes."""
