"""The tracker process, one per replica: turns hand-offs into events and sends them."""
