import ctypes
import faulthandler
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import PROGRAM, Site, need
from targets import Bucket, Directory

TEST_SECONDS = 600
SECONDS_PER_FAILOVER = 20
CLONE_NEWNS = 0x20000

# A shell's background job ignores SIGINT, and so would every program that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, help="of the fault run (default: a random one)")
    parser.addoption("--seconds", type=int, default=0, help="that the fault run lasts at least")
    parser.addoption("--failovers", type=int, default=6, help="in the run that causes them")


def pytest_configure():
    """Gives this process mounts of its own, if it may. Else a test that makes a mount namespace
    would take copies of its neighbours' mounts, and keep them alive."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0:
        subprocess.run(["mount", "--make-rslave", "/"], check=True)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


@pytest.fixture
def site(pytestconfig):
    """Nothing running yet. Under /var/tmp, which is a disk and takes O_DIRECT."""
    assert PROGRAM.exists(), "build first, or use tests/run"
    need(os.access("/dev/fuse", os.R_OK | os.W_OK), "/dev/fuse cannot be opened")
    root = Path(tempfile.mkdtemp(prefix="stokefs-test-", dir="/var/tmp")).resolve()
    root.chmod(0o755)
    # A test that hangs on a mount cannot be interrupted, so its process ends, with a traceback.
    limit = TEST_SECONDS + pytestconfig.getoption("--seconds")
    limit += SECONDS_PER_FAILOVER * pytestconfig.getoption("--failovers")
    faulthandler.dump_traceback_later(limit, exit=True, file=2)
    made = Site(root)
    try:
        yield made
        for log in [*root.glob("*.log"), *root.glob("embedded/*.log")]:
            print(f"{log.name}:\n{log.read_text(errors='replace')[-3000:]}")
    finally:
        made.close()
        faulthandler.cancel_dump_traceback_later()
        subprocess.run(["chmod", "-R", "u+rwx", root], check=False)
        shutil.rmtree(root)


@pytest.fixture
def cluster(site):
    """A metadata service and one store."""
    return site.start_cluster()


@pytest.fixture
def mounts(cluster):
    """Two of one scratch volume."""
    return cluster.volume(), cluster.mount_volume()


@pytest.fixture(params=[Directory, Bucket], ids=["directory", "s3"])
def any_target(cluster, request):
    return request.param(cluster)


@pytest.fixture
def source(site):
    folder = site.root / "source"
    folder.mkdir()
    return folder
