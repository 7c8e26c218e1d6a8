"""The what-if report: how the same requests would have fared under another sharing mode or capacity."""
