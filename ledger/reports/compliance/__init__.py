"""Reports for a compliance officer."""
