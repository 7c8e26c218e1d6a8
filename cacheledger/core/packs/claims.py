"""What a verified pack proves and what it cannot, as the command and the dashboard word it."""

from collections.abc import Iterator

from cacheledger.core.packs.verifier import VerifiedPack

COMPLETENESS_LIMIT = (
    "That it is complete. The ledger's operator chose these entries and signed that choice; the rest appear "
    "only as hashes, which could hide one of this entity's. Only reading the whole logs can show that."
)
REPORTING_LIMIT = (
    "That every event reached the ledger, or that engines and labels told the truth. "
    "Coverage is the ledger's own account of what it knows to be missing."
)


def proven_claims(pack: VerifiedPack) -> Iterator[str]:
    yield "Each entry is, byte for byte, at its stated place in a log that the key signed."
    yield "Nothing was added, removed or changed since it was sealed, its period and coverage included."
    if pack.external_extended:
        yield f"The logs extend the checkpoints that you gave ({pack.external_extended:,})."


def unproven_claims(pack: VerifiedPack) -> Iterator[str]:
    yield COMPLETENESS_LIMIT
    yield REPORTING_LIMIT
    if not pack.external_extended:
        yield (
            "That the key's holder did not rewrite the logs and sign them again. "
            "Give --checkpoint, with checkpoints that were kept out of their reach."
        )
    else:
        yield "That entries after your newest checkpoint were not rewritten and signed again."
    if pack.external_later:
        yield f"That the checkpoints deposited after it was made ({pack.external_later:,}) extend it."
    if set(pack.policies) - pack.whole_policies:
        yield "That the policy extracts match the log's policies. The seal vouches for them; no proof does."
