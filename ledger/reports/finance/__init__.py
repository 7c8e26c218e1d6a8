"""What traffic cost, and how that stands against budgets."""
