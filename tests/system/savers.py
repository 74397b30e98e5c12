"""Real savers resume from a whole checkpoint, wherever they were killed. Run tests/run savers."""

import os
import random
import shutil
import signal
import time
from contextlib import suppress

import pytest
from harness import ROOT, descendants, frameworks_python, is_gone, mount_table, wait_until
from targets import Bucket
from trees import RECORD, noise

DEATHS = 8


def wait_for_a_round(target):
    def finished():
        return set(target.glob(f"{RECORD}/round-*-after-*"))

    before = finished()
    wait_until(lambda: finished() - before, 120)


@pytest.mark.parametrize("saver", ["trainer", "lightning", "distributed"])
def test_a_job_that_dies_with_its_pool_resumes(site, saver):
    python = frameworks_python()
    del site.env["STOKEFS_CLUSTER"]
    site.env |= {"HF_HOME": str(site.root / "hub"), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    words = ["run", "--scratch", "vol", "--drain-to", site.root / "target", "--drain-deletes"]
    resumed = []
    for death in range(DEATHS):
        with (site.root / "job.log").open("w") as log:
            job = site.start(*words, "--", python, ROOT / "tests/system/save.py", saver, stderr=log)
        line = next((each for each in job.stdout if each.startswith("resumed")), None)
        assert line, (site.root / "job.log").read_text()
        resumed.append(int(line.split()[1]))
        if death % 2 == 0:
            wait_for_a_round(site.root / "target")
        time.sleep(random.uniform(0, 6))
        everyone = [job.pid, *descendants(job.pid)]
        for number in [signal.SIGSTOP, signal.SIGKILL]:
            for pid in everyone:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        for point in mount_table():
            if point.is_relative_to(site.root):
                site.run("umount", "--force", point)
        # Not before: a saver that was killed with a file open waits for the mount to close it.
        wait_until(lambda everyone=everyone: all(map(is_gone, everyone)))
        shutil.rmtree(site.root / "embedded/runs")
    print(f"{saver} resumed at {resumed}")
    assert resumed == sorted(resumed)
    assert len(set(resumed)) > 2


def test_a_checkpoint_that_s3_must_copy_in_parts_replaces_the_last(cluster):
    bucket, mark_bytes = Bucket(cluster), 100
    checkpoint = cluster.volume("--drain-to", bucket.address) / "last.ckpt"
    checkpoint.write_bytes(b"earlier")
    cluster.run("drain", "vol")
    marks = {number << 30: noise(mark_bytes, number) for number in range(6)}
    with checkpoint.open("wb") as file:
        for offset, mark in marks.items():
            os.pwrite(file.fileno(), mark, offset)
    cluster.run("drain", "vol")
    for offset, mark in marks.items():
        wanted = {"Key": f"{bucket.PREFIX}last.ckpt", "Range": f"bytes={offset}-{offset + 199}"}
        got = bucket.client.get_object(Bucket="bucket", **wanted)["Body"].read()
        assert got == (mark if offset == max(marks) else mark + bytes(mark_bytes))
