"""stokefs run --intercept: unchanged programs get the same bytes, with less work for the mount."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from disks import flip
from harness import MIB, PROGRAM, need_root, stopped
from trees import make_files, make_shards, noise

CASES = Path(__file__).with_name("intercepted.py")


@pytest.fixture
def shards(source):
    return make_shards(source, 6, 6 * MIB)


def intercepted(site, *command, options=()):
    """Runs a command, and gives the mount's counters."""
    script = f'{shlex.join(map(str, command))} && LD_PRELOAD= "$0" stats "$STOKEFS_MOUNT" --json'
    words = ["run", "--intercept", "--dataset", "set", *options, "--", "sh", "-c", script, PROGRAM]
    return json.loads(site.run(*words).stdout)


def run_case(site, source, case, **options):
    return intercepted(site, sys.executable, CASES, case, source, **options)


@pytest.mark.parametrize("meta", [["--no-encrypt"], ["--encrypt"]], ids=["plain", "encrypted"])
def test_large_reads_come_straight_from_the_stores(site, source, shards, meta):
    site.start_cluster(stores=2, meta=meta).stage(source)
    (site.root / "grant.toml").write_text(site.run("grant", "--read", "set").stdout)
    for key in [site.cluster_file, site.root / "grant.toml"]:
        site.env["STOKEFS_CLUSTER"] = str(key)
        counters = run_case(site, source, "whole_files")
        assert counters["bytes_intercepted"] == sum(map(len, shards.values()))
        assert counters["bytes_fetched"] == 0


@pytest.mark.parametrize(
    "case",
    [
        "any_offset_and_length",
        "one_offset_through_dup_fork_and_exec",
        "threads_share_an_offset",
        "many_threads_keep_few_connections",
        "descriptors_are_closed_and_used_again",
        "a_number_passes_to_another_file",
        "signals_interrupt_nothing",
        "a_read_is_where_a_thread_is_cancelled",
        "workers_fork_while_a_thread_reads",
        "mappings_terminals_and_errors_are_the_kernel_s",
        "holes_are_zeros",
        "it_brings_no_library_that_a_program_may_have",
    ],
)
def test_a_program_sees_no_difference(cluster, source, shards, case):
    cluster.stage(source)
    assert run_case(cluster, source, case)["bytes_intercepted"] >= MIB


def test_a_program_may_exit_while_its_threads_decrypt(site, source, shards):
    site.start_cluster(meta=["--encrypt"]).stage(source)
    for _ in range(3):
        assert run_case(site, source, "it_exits_while_threads_read")["bytes_intercepted"] >= MIB


def test_python_opens_files_without_the_mount_and_shards_beside_them_stream(
    cluster, source, shards
):
    make_files(source / "tiny", 3000, 100)
    cluster.stage(source)
    script = """
import glob, os
os.chdir(os.environ["STOKEFS_MOUNT"] + "/set")
for path in 3 * sorted(glob.glob("tiny/*/*")) + glob.glob("shard*"):
    open(path, "rb").read()
"""
    counters = intercepted(cluster, sys.executable, "-c", script)
    assert counters["fuse_requests"] < 3000
    assert counters["bytes_intercepted"] == sum(map(len, shards.values()))


def test_a_version_that_fits_stays_with_the_page_cache(cluster, source):
    (source / "shard00").write_bytes(noise(6 * MIB))
    cluster.stage(source)
    assert run_case(cluster, source, "whole_files")["bytes_intercepted"] == 0


def test_a_program_without_this_cluster_s_key_reads_through_the_mount(cluster, source, shards):
    cluster.stage(source)
    for key in [cluster.root / "absent.toml", cluster.another_pool().cluster_file]:
        command = ["env", f"STOKEFS_CLUSTER={key}", sys.executable, CASES, "whole_files", source]
        assert intercepted(cluster, *command)["bytes_intercepted"] == 0


@pytest.mark.parametrize(
    "case", ["it_becomes_another_user", "it_blocks_a_signal_as_a_handler_does"]
)
def test_a_program_goes_back_to_the_mount_after(cluster, source, shards, case):
    need_root("become another user")
    cluster.stage(source)
    counters = run_case(cluster, source, case, options=["--mount-option=allow-other"])
    assert counters["bytes_intercepted"] == MIB


def test_a_revoked_grant_ends_the_reads(cluster, source, shards):
    cluster.stage(source)
    grant = cluster.root / "grant.toml"
    cluster.run("grant", "--read", "set", "--label", "reader", "--output", grant)
    cluster.env["STOKEFS_CLUSTER"] = str(grant)
    revoke = [PROGRAM, "revoke", "reader", "--cluster", cluster.cluster_file]
    counters = intercepted(cluster, sys.executable, CASES, "its_grant_is_revoked", source, *revoke)
    assert counters["bytes_intercepted"] >= len(shards["shard00"])


def test_the_node_s_cache_is_not_gone_around(cluster, source, shards):
    cluster.stage(source)
    options = [
        f"--mount-option={each}" for each in [f"cache-dir={cluster.root}/c", "cache-size=1G"]
    ]
    assert run_case(cluster, source, "whole_files", options=options)["bytes_intercepted"] == 0


def damage(store, marker):
    [blob] = [blob for blob in store.blobs() if marker in blob.read_bytes()]
    flip(blob, blob.read_bytes().find(marker))


def test_a_damaged_block_gives_an_error_and_never_its_bytes(cluster, source, shards):
    cluster.stage(source)
    damage(cluster.stores[0], shards["shard00"][3 * MIB + 100 :][:32])
    script = f'dd bs=1M if="$STOKEFS_MOUNT/set/shard00" of={cluster.root}/copy'
    failed = cluster.fails("run", "--intercept", "--dataset", "set", "--", "sh", "-c", script)
    assert "Input/output error" in failed
    assert (cluster.root / "copy").read_bytes() == shards["shard00"][: 3 * MIB]


def test_another_replica_stands_in_for_a_damaged_or_silent_one(site, source, shards):
    site.start_cluster(stores=2).stage(source, "set", "--replicas", 2)
    for content in shards.values():
        damage(site.stores[0], content[3 * MIB + 100 :][:32])
    run_case(site, source, "whole_files")
    with stopped(site.stores[0]):
        run_case(site, source, "whole_files")


def test_what_is_preloaded_already_stays(cluster, source, shards):
    cluster.stage(source)
    words = ["run", "--intercept", "--dataset", "set", "--", "printenv", "LD_PRELOAD"]
    env = cluster.env | {"LD_PRELOAD": "libm.so.6"}
    env["ASAN_OPTIONS"] += ":verify_asan_link_order=0"
    before, ours = cluster.run(*words, env=env).stdout.strip().split(":")
    assert (before, os.path.basename(ours)) == ("libm.so.6", "libstokefs-intercept.so")


@pytest.mark.alone  # The advice depends on how many calls the job makes in a second.
def test_profile_says_when_it_would_help(cluster, source):
    make_files(source, 500, 100)
    cluster.stage(source)
    mount = cluster.mount()
    script = f"import glob\nfor path in 100 * glob.glob('{mount}/set/*/*'): open(path).close()"
    assert "--intercept" in cluster.run("profile", mount, "--", sys.executable, "-c", script).stdout
    assert "--intercept" not in cluster.run("profile", mount, "--", "ls", "-R", mount).stdout


def test_profile_says_that_it_would_help_a_job_that_waits_for_shards(site, source, shards):
    site.start_cluster(store=["--max-bandwidth", "20M"]).stage(source)
    mount = site.mount()
    script = f"cat {mount}/set/shard0[012] >/dev/null"
    assert "--intercept" in site.run("profile", mount, "--", "sh", "-c", script).stdout


def test_profile_does_not_judge_reads_that_it_cannot_see(cluster, source, shards):
    cluster.stage(source)
    mount = cluster.root / "mount"
    reader = [sys.executable, CASES, "whole_files", source]
    asan = f"ASAN_OPTIONS={cluster.env['ASAN_OPTIONS']}:verify_asan_link_order=0"
    words = ["--", "env", asan, PROGRAM, "profile", mount, "--json", "--", *reader]
    printed = cluster.run("run", "--intercept", "--dataset", "set", "--mount", mount, *words).stdout
    assert json.loads(printed)["cause"] == "unseen"
    assert json.loads(printed)["job_read_bytes"] >= 2 * sum(map(len, shards.values()))


def test_a_low_limit_on_descriptors_is_no_obstacle(cluster, source, shards):
    cluster.stage(source)
    command = ["prlimit", "--nofile=256", sys.executable, CASES, "whole_files", source]
    assert intercepted(cluster, *command)["bytes_fetched"] == 0
