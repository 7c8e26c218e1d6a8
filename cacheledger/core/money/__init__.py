"""Exact money arithmetic: currencies, dated rates, budgets and the cost of tokens."""
