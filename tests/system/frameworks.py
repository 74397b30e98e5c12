"""The samplers under real training frameworks, from conda-forge. Run tests/run frameworks."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import BUILD, KIB, PROGRAM, ROOT, frameworks_python, free_port
from trees import make_files

FILES = 1200
INTERCEPTING = [PROGRAM, "run", "--intercept", "--"]


@pytest.fixture
def staged(cluster, source):
    make_files(source, FILES, 16 * KIB)
    cluster.stage(source)
    cluster.env |= {"STOKEFS_LIBRARY": str(BUILD), "PYTHONPATH": str(ROOT / "client/python")}
    cluster.env |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    return cluster


def run_ranks(site, framework, mounts, launcher=()):
    """What each has printed."""
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    words = [*launcher, frameworks_python(), Path(__file__).with_name("ranks.py"), framework]
    ranks = [
        site.spawn(
            *words,
            mount / "set",
            cwd=site.root,
            env=site.env | group | dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)),
        )
        for rank, mount in enumerate(mounts)
    ]
    with ThreadPoolExecutor(2) as pool:  # Neither may wait for its output to be read.
        return [ended.stdout for ended in pool.map(site.finish, ranks)]


@pytest.mark.parametrize("launcher", [[], INTERCEPTING], ids=["mounted", "intercepted"])
@pytest.mark.parametrize(("framework", "ways"), [("lightning", 5), ("accelerate", 28)])
def test_two_ranks_see_every_sample_once_in_each_epoch(staged, framework, ways, launcher):
    first, second = (
        [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
        for printed in run_ranks(staged, framework, [staged.mount()] * 2, launcher)
    )
    assert len(first) == ways
    for one, other in zip(first, second, strict=True):
        assert one["epochs"][0] != one["epochs"][1], one["name"]
        for own, others in zip(one["epochs"], other["epochs"], strict=True):
            assert sorted(own + others) == list(range(FILES)), one["name"]


@pytest.mark.parametrize("launcher", [[], INTERCEPTING], ids=["mounted", "intercepted"])
@pytest.mark.parametrize("framework", ["lightning", "accelerate"])
def test_an_epoch_resumes_at_its_start_and_the_next_is_whole(staged, framework, launcher):
    first, second = (
        {each["name"]: each["epochs"] for each in map(json.loads, re.findall("(?m)^{.*", printed))}
        for printed in run_ranks(staged, f"resuming {framework}", [staged.mount()] * 2, launcher)
    )
    for seen in [first, second]:
        assert seen["resumed"] == [seen["whole"][0][20 * 8 :], seen["whole"][1]]
    if framework == "lightning":
        assert first["twins"] == second["twins"]
        assert sorted(first["twins"][0]) == list(range(FILES))
    else:
        assert first["counting from 0"] == first["resumed"]


def test_under_accelerate_a_rank_plans_only_its_own_batches(staged):
    mounts = [staged.mount(at=name) for name in ["one", "other"]]
    run_ranks(staged, "reading", mounts)
    share_bytes = FILES // 2 * 16 * KIB
    for mount in mounts:
        assert share_bytes / 2 < staged.json("stats", mount)["plan_bytes_fetched"] <= share_bytes


@pytest.mark.parametrize("is_mounted", [True, False])
def test_a_stateful_loader_resumes_as_with_the_bare_sampler(staged, source, is_mounted):
    tree = staged.mount() / "set" if is_mounted else source
    staged.finish(staged.spawn(frameworks_python(), Path(__file__).with_name("resume.py"), tree))
