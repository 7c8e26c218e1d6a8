"""Evidence packs: the format, what one may reveal, and a check that needs only the file and a key."""
