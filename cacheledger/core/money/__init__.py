"""Exact money: currencies, dated rates, budgets and what tokens cost."""
