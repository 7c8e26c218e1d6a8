"""Cases: findings grouped by cause, and the actions that people take on them."""
