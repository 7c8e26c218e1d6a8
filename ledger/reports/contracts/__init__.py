"""Cache contracts: what each route runs, and what changed between two releases."""
