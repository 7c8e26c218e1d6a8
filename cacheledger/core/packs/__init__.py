"""Evidence packs: their format, what they may disclose, and a verifier that needs only a file and a key."""
