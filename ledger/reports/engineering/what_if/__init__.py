"""What another sharing mode or capacity would have done to the same requests."""
