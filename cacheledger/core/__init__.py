"""The pure core: events, policy, the fold, proofs and money. No I/O and no clock."""
