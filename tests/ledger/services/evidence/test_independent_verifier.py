import json
import subprocess
from base64 import b64encode
from pathlib import Path

from cacheledger.core.proofs.paths import prove_consistency
from ledger.store import logs
from tests.support.command import run
from tests.support.events import hit, send
from tests.support.packs import make_pack, verifier_key


def test_gos_sumdb_accepts_our_checkpoints_and_proofs_and_rejects_changed_ones(go, ledger, home, tmp_path):
    notes, size = {}, 0
    for more in (1, 2, 253, 44, 2300):
        send(ledger, [hit(f"r{size + n}") for n in range(more)])
        notes[size := size + more] = run(home, "checkpoint").stdout
    verifier, good, bad = verifier_key(home), [], []
    from_pack = ("--pack", make_pack(home, tmp_path / "p"), "--key", verifier)
    for index, source in ((0, ()), (255, ()), (256, ()), (2599, ()), (1000, from_pack)):
        leaf, proof = (run(home, command, index, *source).stdout for command in ("entry", "prove"))
        lines = proof.split("\n")
        changed = (
            proof.replace(f"index {index}", f"index {index ^ 1}"),
            proof.replace(lines[2], lines[3]),
            proof.replace("/local\n", "/other\n"),
        )
        good.append({"leaf": leaf, "proof": proof})
        bad += [{"leaf": leaf + " ", "proof": proof}, *({"leaf": leaf, "proof": each} for each in changed)]
    with ledger.database.reading() as connection:
        for old in list(notes)[:-1]:
            path = prove_consistency(old, size, logs.node_reader(connection, "local"))
            hashes = [b64encode(each).decode() for each in path]
            good.append({"old": notes[old], "new": notes[size], "hashes": hashes})
            bad += [good[-1] | {"hashes": each} for each in (hashes[1:], hashes[::-1])]
    judged = subprocess.run(
        [go, "run", "-mod=readonly", "."],
        cwd=Path(__file__).with_name("sumdb"),
        input=json.dumps([case | {"key": verifier} for case in good + bad]),
        text=True,
        stdout=subprocess.PIPE,
        check=True,
    )
    assert [line == "ok" for line in judged.stdout.splitlines()] == [True] * len(good) + [False] * len(bad)
