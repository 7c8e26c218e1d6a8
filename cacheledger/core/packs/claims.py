"""What a verified pack shows, and what it cannot, in the words of the command and the dashboard."""

from collections.abc import Iterator

from cacheledger.core.packs.verifier import VerifiedPack

COMPLETENESS_LIMIT = (
    "That it is complete. The ledger's operator chose these entries and signed that choice; the others stand "
    "here only as hashes, which could hide one of this entity's. Only a reading of the whole logs shows that."
)
REPORTING_LIMIT = (
    "That every event reached the ledger, or that engines and labels told the truth. "
    "Coverage is the ledger's own account of what it knows to be missing."
)


def proven_claims(checked: VerifiedPack) -> Iterator[str]:
    yield "Each entry is, byte for byte, at its stated place in a log that the key signed."
    yield "Nothing was added, removed or changed since it was sealed, its period and coverage included."
    if checked.kept_extended:
        yield f"The logs extend the checkpoints that you gave ({checked.kept_extended:,})."


def unproven_claims(checked: VerifiedPack) -> Iterator[str]:
    yield COMPLETENESS_LIMIT
    yield REPORTING_LIMIT
    if not checked.kept_extended:
        yield (
            "That the key's holder did not write the logs again and sign them afresh. "
            "Give --checkpoint, with checkpoints that were kept out of their reach."
        )
    else:
        yield "That entries after your newest checkpoint were not written again and signed afresh."
    if checked.kept_later:
        yield f"That the checkpoints deposited after it was made ({checked.kept_later:,}) extend it."
    if set(checked.policies) - checked.whole_policies:
        yield "That the policy extracts match the log's policies. The seal vouches for them; no proof does."
