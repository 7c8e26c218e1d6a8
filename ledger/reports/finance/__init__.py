"""Reports for finance: spend, budgets, statements and what caching is worth."""
