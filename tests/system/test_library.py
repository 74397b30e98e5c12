"""The C interface, from a program of its own."""

import subprocess

import pytest
from harness import BUILD, KIB
from trees import make_awkward_tree, make_files


def run_scenario(site, source, scenario, **options):
    make_awkward_tree(source)
    make_files(source / "a/many", 2500, 3 * KIB)
    site.stage(source)
    site.finish(site.spawn(BUILD / "tests/api_client", scenario, "set", source, **options))
    site.run("rm", "set")  # So its use has ended.


@pytest.mark.parametrize("scenario", ["names", "batches", "threads"])
def test_a_program_reads_what_was_staged(site, source, scenario):
    run_scenario(site.start_cluster(stores=2), source, scenario)


def test_forked_children_read_while_their_parent_does(cluster, source):
    # TSan refuses threads after a fork unless it is told otherwise.
    env = cluster.env | {"TSAN_OPTIONS": cluster.env["TSAN_OPTIONS"] + ":die_after_fork=0"}
    run_scenario(cluster, source, "forks", env=env)


def test_registered_memory_is_filled_by_copying_over_tcp(cluster, source):
    make_files(source, 500, 11 * KIB)
    cluster.stage(source)
    words = [BUILD / "tests/api_client", "registered", "set", source]
    landed, fetched = cluster.finish(cluster.spawn(*words, stdin=subprocess.DEVNULL)).stdout.split()
    assert int(landed) == 0 < int(fetched)
