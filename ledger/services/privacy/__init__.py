"""Look-ups, legal holds and erasure of people and documents."""
