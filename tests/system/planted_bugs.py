"""The fault run must catch each of these bugs. Run them with tests/run planted."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import BUILD, ROOT

MOST_SECONDS = 400

# Each has its file, what is replaced in that, and what the fault run must then complain of.
BUGS = {
    "a store does not sync a blob": (
        "store/server/blob_directory.cpp",
        {
            "if (fdatasync(fd.get()) != 0) {": "if (false) {",
            "return sync_directory(path.parent_path());": "return {};",
        },
        r"Input/output error",
    ),
    "a change to a volume is answered before it is synced": (
        "meta/server/volume_service.cpp",
        {"} else if (sequel.must_be_durable) {": "} else if (false) {"},
        r"writer\d has \{|has lost a write|is wrong|FileNotFoundError|FileExistsError|not empty"
        r"|a failed write of \S+ left",
    ),
    "the drainer skips deletions": (
        "transfer/drain/round_plan.cpp",
        {"drains_deletes_ || ": ""},
        r"target/writer\d has \{.*not missing",
    ),
    "locks do not bind other nodes": (
        "meta/volume/locks.cpp",
        {"!has_same_holder(held, wanted) && held.first": "false && held.first"},
        r"/(flock|fcntl) is wrong",
    ),
}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy, with the real build's flags, so that ccache has all but the unit with the bug."""
    copy = tmp_path_factory.mktemp("planted") / "checkout"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("build", ".*"))
    [strictness] = re.findall(r"STOKEFS_WERROR:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())
    words = ["cmake", "--preset", "release", f"-DSTOKEFS_WERROR={strictness}"]
    subprocess.run(words, cwd=copy, check=True, stdout=subprocess.DEVNULL)
    return copy


def build_with(checkout, name, replacements):
    sound = text = (ROOT / name).read_text()
    for old, new in replacements.items():
        assert text.count(old) == 1, f"{name} has changed, so the bug must be planted anew"
        text = text.replace(old, new)
    (checkout / name).write_text(text)
    try:
        words = ["cmake", "--build", checkout / "build", "--target", "stokefs"]
        built = subprocess.run(words, capture_output=True, text=True, check=False)
        assert built.returncode == 0, built.stdout
    finally:
        (checkout / name).write_text(sound)


@pytest.mark.parametrize("bug", BUGS)
def test_the_fault_run_catches(checkout, bug):
    name, replacements, complaint = BUGS[bug]
    build_with(checkout, name, replacements)
    words = [sys.executable, "-m", "pytest", ROOT / "tests/system/test_faults.py", "-k", "plain"]
    ran = subprocess.run(
        [*words, f"--seconds={MOST_SECONDS}"],
        env=os.environ | {"STOKEFS_BUILD": str(checkout / "build")},
        capture_output=True,
        text=True,
        check=False,
    )
    errors = "\n".join(re.findall(r"^E .*", ran.stdout, re.M))
    print(errors[:1000], ran.stdout.splitlines()[-1], sep="\n")
    assert ran.returncode == pytest.ExitCode.TESTS_FAILED
    assert re.search(complaint, errors)
