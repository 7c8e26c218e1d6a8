"""What an enforcing engine does with a request. Start at `deciding.decide`."""
