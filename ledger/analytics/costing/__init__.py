"""What traffic cost, and how that compares with budgets. Reports, closes, alerts and switches all use it."""
