"""Budget alerts. Each is recorded once in the admin log, then delivered through an outbox."""
