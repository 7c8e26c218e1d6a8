"""No change to a pack or to a checkpoint verifies, and each fails with a short message."""

import gzip
import io

from ledger.core.errors import BadInput, CheckFailed
from ledger.core.keys import Key
from ledger.core.packs.checking import check_pack
from ledger.core.proofs.notes import Checkpoint, Verifier, open_checkpoint, sign_checkpoint
from tests.support.fuzzing import damaged_bytes, damaged_text, fuzz
from tests.support.packs import fill, key, lines_of, make


def test_packs(ledger, tmp_path):
    fill(ledger, requests=2)
    pack = make(ledger.home, tmp_path / "alpha.pack")
    lines, trusted = lines_of(pack), [Verifier.parse(key(ledger.home))]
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
