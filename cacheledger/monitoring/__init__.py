"""What a service shows its operator: metrics, health and logs. Nothing here loads a database library."""
