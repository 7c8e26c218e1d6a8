"""A small file system of its own, filled to its last block."""

import os
import subprocess
from contextlib import suppress

import pytest

from cacheledger.home import Home
from tests.faults import disks
from tests.faults.fleet import running
from tests.support import tiers


class Disk:
    def __init__(self, folder):
        self.folder = folder

    def fill(self, _):
        with suppress(OSError), (self.folder / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(1 << 16))

    def free(self, _):
        (self.folder / "ballast").unlink()


@pytest.fixture
def disk(tmp_path):
    tiers.require("mount", os.geteuid() == 0, "run as root, to mount a small file system")
    (folder := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", folder], check=True)
    yield Disk(folder)
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_the_engines_disk_fills(disk, served):
    disks.starve_the_engine(served, disk.folder / "spool", disk.fill, disk.free)


def test_the_disk_of_the_ledger_and_its_projections_fills(disk, tmp_path):
    (tmp_path / "spool").mkdir()
    home = Home(disk.folder / "home")
    home.make()
    home.spool.symlink_to(tmp_path / "spool")
    with running(tmp_path, home) as fleet:
        disks.starve_the_consumer(fleet, disk.fill, disk.free)
