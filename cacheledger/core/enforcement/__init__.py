"""Decides what an enforcing engine does with a request. Start at `decision.decide`."""
