import json
import random
from base64 import b64decode, b64encode
from hashlib import sha256

import pytest

from cacheledger.core.errors import BadInput, CheckFailed
from cacheledger.core.keys import Key
from cacheledger.core.proofs.notes import Checkpoint, Verifier, open_checkpoint, sign_checkpoint
from cacheledger.core.proofs.paths import (
    check_consistency,
    check_inclusion,
    prove_consistency,
    prove_inclusion,
)
from cacheledger.core.proofs.tree import MerkleTree, leaf_hashes

HASHES = leaf_hashes(str(n).encode() for n in range(1100))
KEY = Key("k", bytes(range(32)))
VERIFIER = Verifier("example", KEY.public())


def by_definition(hashes):
    if len(hashes) == 1:
        return hashes[0]
    split = 1
    while split * 2 < len(hashes):
        split *= 2
    return sha256(b"\x01" + by_definition(hashes[:split]) + by_definition(hashes[split:])).digest()


def read(level, number):
    return by_definition(HASHES[number << level : (number + 1) << level])


def fails(check, *arguments):
    try:
        check(*arguments)
    except CheckFailed:
        return True
    return False


def test_all_196_public_vectors_get_the_expected_answer(shared_data):
    files = sorted((shared_data / "rfc6962").rglob("*.json"))
    wrong = []
    for file in files:
        case = json.loads(file.read_text())
        proof = [b64decode(each) for each in case["proof"] or ()]
        if "leafIdx" in case:
            leaf, root = b64decode(case["leafHash"] or ""), b64decode(case["root"] or "")
            failed = fails(check_inclusion, case["leafIdx"], case["treeSize"], leaf, proof, root)
        else:
            roots = b64decode(case["root1"] or ""), b64decode(case["root2"] or "")
            failed = fails(check_consistency, case["size1"], case["size2"], *roots, proof)
        if failed != case["wantErr"]:
            wrong.append(file.name)
    assert (len(files), wrong) == (196, [])


def test_the_root_does_not_depend_on_how_leaves_were_batched():
    chance, tree, nodes = random.Random(1), MerkleTree(), []
    assert tree.root == sha256(b"").digest()
    while tree.size < len(HASHES):
        tree, new = tree.extend(HASHES[tree.size : tree.size + chance.choice([1, 2, 7, 64, 300])])
        nodes += new
        assert tree.root == by_definition(HASHES[: tree.size])
    assert sorted(nodes) == [(level, n, read(level, n)) for level in (8, 9, 10) for n in range(1100 >> level)]


def test_every_proof_holds_and_none_survives_a_changed_hash():
    for size in range(1, 22):
        root = by_definition(HASHES[:size])
        for index in range(size):
            old_root = by_definition(HASHES[: index + 1])
            inclusion, consistency = (
                prove_inclusion(index, size, read),
                prove_consistency(index + 1, size, read),
            )
            check_inclusion(index, size, HASHES[index], inclusion, root)
            check_consistency(index + 1, size, old_root, root, consistency)
            for n in range(len(inclusion)):
                changed = [*inclusion[:n], HASHES[-1], *inclusion[n + 1 :]]
                assert fails(check_inclusion, index, size, HASHES[index], changed, root)
            for n in range(len(consistency)):
                changed = [*consistency[:n], HASHES[-1], *consistency[n + 1 :]]
                assert fails(check_consistency, index + 1, size, old_root, root, changed)


def test_a_checkpoint_verifies_only_unchanged_and_under_its_own_key():
    checkpoint = Checkpoint("example/local", 12, HASHES[0])
    note = sign_checkpoint(checkpoint, "example", KEY)
    witness = sign_checkpoint(checkpoint, "witness", Key("w", bytes(32))).rpartition("\n\n")[2]
    assert open_checkpoint(note + witness, [Verifier.parse(str(VERIFIER))]) == checkpoint
    assert fails(open_checkpoint, note, [Verifier("example", Key("w", bytes(32)).public())])
    for place in range(len(note) - 3):  # The last character of base64 has spare bits.
        changed = note[:place] + ("1" if note[place] != "1" else "2") + note[place + 1 :]
        assert fails(open_checkpoint, changed, [VERIFIER]), place


def test_a_checkpoint_verifies_with_sixteen_post_quantum_signatures_but_not_with_a_malformed_one():
    checkpoint = Checkpoint("example/local", 12, HASHES[0])
    note = sign_checkpoint(checkpoint, "example", KEY)

    def cosigned(*names):
        return note + "".join(f"\N{EM DASH} {name} {b64encode(bytes(5000)).decode()}\n" for name in names)

    assert open_checkpoint(cosigned(*(f"witness{n}" for n in range(16))), [VERIFIER]) == checkpoint
    for name in ("", "a+b", "a\x1bb", "a\N{NO-BREAK SPACE}b"):
        assert fails(open_checkpoint, cosigned(name), [VERIFIER]), name


@pytest.mark.parametrize("text", ["", "a+b+c", str(VERIFIER).replace("example", "other"), str(VERIFIER)[:-1]])
def test_a_mistyped_verifier_key_is_bad_input(text):
    with pytest.raises(BadInput, match="not a verifier key"):
        Verifier.parse(text)
