"""Services about one person or document: look-ups, legal holds and erasure."""
