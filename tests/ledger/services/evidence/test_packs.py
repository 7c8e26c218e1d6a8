import gzip
import io
import json
import random
import zlib
from base64 import b64encode

import pytest

from cacheledger.core.errors import BadInput, CheckFailed, Forbidden
from cacheledger.core.events import Reuse
from cacheledger.core.packs.format import FIRST_LINE, MAX_LINE_BYTES
from cacheledger.core.packs.verifier import check_pack
from cacheledger.core.proofs.notes import Verifier
from cacheledger.core.proofs.tree import leaf_hashes
from cacheledger.core.times import Period
from cacheledger.home import Home
from ledger.access import Principal, Viewer
from ledger.ledger import Ledger
from ledger.services.evidence.packs import write_pack
from tests.support.command import answer, run
from tests.support.events import T0, hit, labels, leaves, send
from tests.support.packs import GROUP, fill_ledger, make_pack, pack_lines, verifier_key


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packs")
    with Ledger(Home(folder / "home")) as ledger:
        fill_ledger(ledger)
        yield ledger, make_pack(ledger.home, folder / "alpha.pack"), verifier_key(ledger.home)


def check(content, verifier):
    return check_pack(io.BytesIO(content), [Verifier.parse(verifier)])


def test_a_pack_verifies_with_no_home_and_says_that_it_cannot_prove_completeness(made, home, tmp_path):
    _, pack, verifier = made
    (tmp_path / "key").write_text(f"{verifier}\r\n", encoding="utf-8-sig")
    found = answer(home, "verify", pack, "--key", tmp_path / "key")
    assert found["kinds"] == {"hit": 300, "exposure": 2, "store": 1, "eviction": 1, "decision": 1}
    assert (found["entity"], found["period"]["end"]) == ("alpha", "2026-03-11T00:00:00.000Z")
    printed = run(home, "verify", pack, "--key", verifier).stdout
    assert "It cannot prove:\n  - That it is complete." in printed
    assert "compliant" not in printed
    assert "cannot vouch for itself" in run(home, "verify", pack, status=2).stderr
    assert not home.folder.exists()


def test_a_pack_holds_exact_leaves_and_nothing_that_concerns_only_another_entity(made):
    ledger, pack, _ = made
    lines, logged = pack_lines(pack), leaves(ledger)
    held = [line[:-1].split(b" ", 2) for line in lines if line.startswith(b"entry ")]
    assert [logged[int(index)] for _, index, _ in held] == [leaf for _, _, leaf in held]
    assert [word for word in (b"takeover", b"gamma", b'"Beta"', b"officer") if word in b"".join(lines)] == []
    [policy] = [json.loads(line[7:]) for line in lines if line.startswith(b"policy ")]
    assert policy["rules"]["entities"]["beta"] == {"jurisdiction": "ae"}


def test_the_first_writer_of_a_public_template_learns_nothing_of_others_requests(ledger, home, tmp_path):
    template = labels("template", "public", "public")
    send(ledger, [hit(), *(Reuse(T0, "r2", 0, 0, 12, template, each, "r1") for each in ("alpha", "beta"))])
    pack = make_pack(home, tmp_path / "p")
    assert answer(home, "verify", pack, "--key", verifier_key(home))["kinds"] == {"hit": 1, "reuse": 1}
    assert b"beta" not in b"".join(pack_lines(pack))


def test_whole_policies_are_proved_against_the_admin_log(made, tmp_path):
    ledger, _, verifier = made
    pack = make_pack(ledger.home, tmp_path / "whole.pack", "--whole-policies")
    held = answer(ledger.home, "entry", 0, "--log", "admin", "--pack", pack, "--key", verifier)
    assert held["event"]["text"] == GROUP


def test_a_pack_gives_the_same_single_entry_proof_as_the_ledger(made):
    ledger, pack, verifier = made
    for index in (2, 11, 255, 257, 609):
        from_pack = run(ledger.home, "prove", index, "--pack", pack, "--key", verifier).stdout
        assert from_pack == run(ledger.home, "prove", index).stdout
    assert (
        "holds no entry 3" in run(ledger.home, "prove", 3, "--pack", pack, "--key", verifier, status=2).stderr
    )


def test_a_limited_viewer_cannot_pack_another_entity(made):
    officer = Principal("ana", {"compliance": Viewer(frozenset({"beta"}))})
    with pytest.raises(Forbidden, match="'alpha'"):
        write_pack(made[0], officer, "alpha", Period(), io.BytesIO())


def test_a_gap_makes_a_packs_coverage_incomplete(each_ledger, tmp_path):
    send(each_ledger, [hit()], 5)
    home = each_ledger.home
    found = answer(home, "verify", make_pack(home, tmp_path / "p"), "--key", verifier_key(home))["coverage"]
    assert not found["complete"]
    assert "5 events went missing before" in " ".join(found["holes"])


def at(lines, start):
    return next(number for number, line in enumerate(lines) if line.startswith(start))


def swapped(start, old, new):
    def damage(lines):
        lines[at(lines, start)] = lines[at(lines, start)].replace(old, new)

    return damage


def hidden(lines):
    """The tree still adds up, so only what the seal covers shows this."""
    number = at(lines, b"entry 6 ")
    lines[number] = b"hash 0 %b\n" % b64encode(leaf_hashes([lines[number][8:-1]])[0])


def hidden_and_recounted(lines):
    hidden(lines)
    swapped(b"contents", b"305", b"304")(lines)


@pytest.mark.parametrize(
    ("damage", "place"),
    [
        (swapped(b"entry 6 ", b'"tokens":64', b'"tokens":1'), r"log local: entries 0 to 511 hold a change"),
        (swapped(b"entry 609 ", b"claims", b"other"), r"log local: entries 512 to 1211"),
        (lambda lines: lines.pop(at(lines, b"entry 6 ")), "entry 7 stands in the place of 6"),
        (
            lambda lines: lines.insert(3, lines.pop(at(lines, b"entry 6 "))),
            "line 4: log local: entry 6 stands",
        ),
        (hidden, "log local: the pack holds 304 entries, and lists 305"),
        (hidden_and_recounted, "the seal is for other content"),
        (swapped(b"about", b'"start":0', b'"start":1'), "the seal is for other content"),
        (swapped(b"about", b'"complete":true', b'"complete":false'), "the seal is for other content"),
        (swapped(b"about", b'"alpha"', b'"beta"'), "entry 2 is not of the pack's entity"),
        (swapped(b"policy", b'"ae"', b'"de"'), "the seal is for other content"),
        (lambda lines: lines.pop(at(lines, b"policy")), "a policy .* is missing"),
        (swapped(b"checkpoint", b"1212", b"1211"), "line 3: the signature on the checkpoint"),
        (list.pop, "ends before its seal"),
        (lambda lines: lines.append(b"more\n"), "more after the seal"),
    ],
)
def test_each_damage_to_a_pack_fails_with_its_location(made, damage, place):
    lines = pack_lines(made[1])
    damage(lines)
    with pytest.raises(CheckFailed, match=place):
        check(gzip.compress(b"".join(lines)), made[2])


def test_a_pack_fails_under_another_key_and_when_its_file_is_cut_short(made, home, tmp_path):
    stranger = Verifier(Verifier.parse(made[2]).name, home.key("checkpoint").public())
    assert (
        "not signed by a trusted key"
        in answer(home, "verify", made[1], "--key", stranger, status=1)["problem"]
    )
    (tmp_path / "cut").write_bytes(made[1].read_bytes()[:-1])
    assert "cut short" in run(home, "verify", tmp_path / "cut", "--key", made[2], status=1).stderr


def test_no_random_change_passes_or_crashes_the_reader(ledger, tmp_path):
    fill_ledger(ledger, 3)
    pack, verifier, chance = (
        make_pack(ledger.home, tmp_path / "p"),
        verifier_key(ledger.home),
        random.Random(4),
    )
    packed, plain = pack.read_bytes(), b"".join(pack_lines(pack))
    junk = [b"", b"\n", b"-1", b"9" * 5000, b"[" * 5000, b"\xff", b"\\ud800", b"null", b'"', b" ", b"\x00"]
    for turn in range(1500):
        source = plain if turn % 5 else packed
        start = chance.randrange(10, len(source) - 140)  # The seal's base64 has bits to spare.
        new = chance.choice([*junk, chance.randbytes(1), source[start - 9 : start]])
        changed = source[:start] + new + source[start + chance.choice([0, 1, 1, 40, 9000]) :]
        if changed != source:
            with pytest.raises((CheckFailed, BadInput)):
                check(gzip.compress(changed, 1) if turn % 5 else changed, verifier)


class Endless:
    def __init__(self, head, forever):
        self.waiting, self.forever = head, forever

    def read(self, size):
        while len(self.waiting) < size:
            self.waiting += self.forever()
        data, self.waiting = self.waiting[:size], self.waiting[size:]
        return data


def test_an_endless_pack_is_refused(made):
    trusted, stream = [Verifier.parse(made[2])], zlib.compressobj(1, wbits=31)
    lines = pack_lines(made[1])
    bulk = lines[at(lines, b"policy")].replace(b'"rules":{', b'"rules":{"x":"%b",' % (b"x" * 2**22))
    head = gzip.compress(b"".join(lines[: at(lines, b"policy")]))
    for file, cause in (
        (Endless(b"", lambda: stream.compress(b"x" * 2**20)), f"limit of {MAX_LINE_BYTES >> 20} MiB"),
        (Endless(gzip.compress(FIRST_LINE), lambda: bytes(64)), "padding"),
        (Endless(head, lambda: gzip.compress(bulk)), "expands more than"),
    ):
        with pytest.raises(CheckFailed, match=cause):
            check_pack(file, trusted)
