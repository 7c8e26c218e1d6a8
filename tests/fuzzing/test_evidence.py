"""No change to a pack or to a checkpoint verifies, and each fails with a short message."""

import gzip
import io

from cacheledger.core.errors import BadInput, CheckFailed
from cacheledger.core.keys import Key
from cacheledger.core.packs.verifier import check_pack
from cacheledger.core.proofs.notes import Checkpoint, Verifier, open_checkpoint, sign_checkpoint
from tests.support.fuzzing import damaged_bytes, damaged_text, fuzz
from tests.support.packs import fill_ledger, make_pack, pack_lines, verifier_key


def test_packs(ledger, tmp_path):
    fill_ledger(ledger, requests=2)
    pack = make_pack(ledger.home, tmp_path / "alpha.pack")
    lines, trusted = pack_lines(pack), [Verifier.parse(verifier_key(ledger.home))]
    sound = check_pack(io.BytesIO(pack.read_bytes()), trusted)

    def damage(draw):
        if draw.random() < 0.2:
            return None, damaged_bytes(draw, pack.read_bytes())
        at = draw.randrange(len(lines))
        return at, damaged_text(draw, lines[at].decode())

    def read(given):
        at, content = given
        whole = (
            content if at is None else gzip.compress(b"".join([*lines[:at], content, *lines[at + 1 :]]), 1)
        )
        assert check_pack(io.BytesIO(whole), trusted) == sound
        assert gzip.decompress(whole).splitlines(keepends=True)[: len(lines) - 1] == lines[:-1]

    fuzz(600, damage, read, (CheckFailed, BadInput))


def test_checkpoints():
    signer, checkpoint = Key("k", bytes(32)), Checkpoint("ledger/local", 12, bytes(32))
    note, trusted = sign_checkpoint(checkpoint, "ledger", signer), [Verifier("ledger", signer.public())]

    def read(content):
        assert open_checkpoint(content.decode(errors="replace"), trusted) == checkpoint

    fuzz(300, lambda draw: damaged_text(draw, note), read, CheckFailed)
