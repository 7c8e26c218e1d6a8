"""Budget alerts: recorded once in the admin log, then delivered through an outbox."""
