"""The scripts that a user runs first."""

import re

from harness import BUILD, ROOT, mount_table
from trees import describe, make_awkward_tree


def test_quickstart_mounts_a_folder_and_its_way_to_stop_works(site):
    folder = site.root / "my photos"
    folder.mkdir()
    make_awkward_tree(folder)
    site.env["STOKEFS_PROGRAM"] = str(BUILD / "stokefs")
    for _ in range(2):
        printed = site.finish(
            site.spawn(ROOT / "deploy/quickstart", folder.name, cwd=site.root)
        ).stdout
    assert re.search(r"\d+ files/s", printed)
    [mounted] = re.findall(r"mounted at (.*)", printed)
    assert describe(mounted) == describe(folder)
    [stop] = re.findall(r"To stop: +(.*)", printed)
    site.finish(site.spawn("sh", "-c", stop))
    assert not [point for point in mount_table() if point.is_relative_to(site.root)]
    assert (
        "not a folder" in site.finish(site.spawn(ROOT / "deploy/quickstart", "/no/such"), 1).stderr
    )
