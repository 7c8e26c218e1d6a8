"""The pure core: events, policy, the fold, proofs and money. It does no I/O and reads no clock."""
