"""What traffic cost, and how that stands against a budget: for reports, closes, alerts and switches alike."""
