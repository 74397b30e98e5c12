"""stokefs bench, and the benchmark in tests/bench. What they report and leave; never how fast."""

import json
import os
import signal
import sys
from xml.etree import ElementTree

import pytest
from harness import BUILD, KIB, ROOT, mount_table, need, need_root, stopped, wait_until
from trees import make_files


@pytest.fixture
def disk(site):
    folder = site.root / "disk"
    folder.mkdir()
    yield folder
    assert not [point for point in mount_table() if point.is_relative_to(folder)]
    assert list(folder.iterdir()) == []


def test_bench_measures_made_up_files_and_removes_them(cluster, disk):
    words = ["bench", "--dir", disk, "--files", 1200, "--size", "5001", "--runs", 2]
    [row] = cluster.json(*words)["rows"]
    assert (row["files"], row["bytes"]) == (1200, 1200 * 5001)
    assert all(value > 0 for name, value in row.items() if name.endswith("_seconds"))
    assert "cold epoch" in cluster.run(*words).stdout
    assert cluster.labels() == []
    cluster.wait_until_empty()


def test_bench_reads_a_dataset_and_leaves_it(cluster, source, disk):
    make_files(source, 100, KIB)
    cluster.stage(source)
    [row] = cluster.json("bench", "set", "--dir", disk, "--files", 30, "--runs", 1)["rows"]
    assert (row["files"], row["local_seconds"]) == (30, None)
    assert [each["in_use"] for each in cluster.json("ls")["datasets"]] == [False]
    assert "absent" in cluster.fails("bench", "absent", "--dir", disk)


def test_bench_says_what_it_has_no_room_for(cluster, disk):
    assert "free" in cluster.fails("bench", "--dir", disk, "--size", "1T", "--files", 100_000)
    assert "--dir" in cluster.fails("bench", "--dir", disk / "absent")


def test_an_interrupted_bench_leaves_nothing(cluster, disk):
    bench = cluster.start("bench", "--dir", disk, "--files", 2000, "--size", "4K", "--runs", 1000)
    wait_until(lambda: any(point.is_relative_to(disk) for point in mount_table()))
    bench.send_signal(signal.SIGINT)
    assert "interrupted" in cluster.finish(bench, 1).stderr
    assert cluster.labels() == []


def test_bench_can_be_interrupted_while_a_store_is_silent(cluster, source, disk):
    make_files(source, 10, KIB)
    cluster.stage(source)
    with stopped(*cluster.stores):
        bench = cluster.start("bench", "set", "--dir", disk, "--timeout", 1000)
        [point] = wait_until(lambda: [each for each in mount_table() if each.is_relative_to(disk)])
        wait_until(lambda: cluster.json("stats", point)["fuse_reads"] > 0)
        bench.send_signal(signal.SIGINT)
        assert "interrupted" in cluster.finish(bench, 1).stderr


def benchmark(site, disk, *words):
    need_root("drop caches")
    words = ["--build", BUILD, "--dir", disk, "--runs", 1, *words]
    return site.finish(site.spawn(sys.executable, ROOT / "tests/bench/bench.py", *words)).stdout


@pytest.mark.alone  # It empties the page cache.
def test_the_benchmark_of_one_shape_reports_every_row(site, disk):
    report = json.loads(benchmark(site, disk, "--files", 1500, "--json"))
    assert [row["workload"] for row in report["rows"]] == ["cold epoch", "warm epoch", "staging"]
    assert report["cold_bytes_fetched"] >= 1500 * 4096


@pytest.mark.alone  # It empties the page cache.
def test_every_suite_of_the_benchmark_runs_and_reports(site, disk):
    need(os.access("/dev/net/tun", os.W_OK), "/dev/net/tun cannot be opened")
    need(site.spawn("unshare", "--net", "true").wait() == 0, "network namespaces are refused")
    cgroups = ["/sys/fs/cgroup/memory", "/sys/fs/cgroup/cgroup.procs"]
    need(any(os.access(path, os.W_OK) for path in cgroups), "no cgroup can be made")
    suites = ["--suite", "all", "--skip", "webdataset"]  # That one runs with the recipes.
    printed = benchmark(site, disk, *suites, "--shrink", 400, "--save", site.root)
    results = json.loads((site.root / "results.json").read_text())
    drawn = "".join(ElementTree.parse(site.root / "plot.svg").getroot().itertext())
    assert len(results["rows"]) > 25
    for row in results["rows"]:
        assert row["workload"] in printed
        assert row["workload"] in drawn
        assert row["sides"]["StokeFS"]["bytes"] == row["sides"]["local"]["bytes"]
    assert results["round_trip_ms"] >= 1
    assert results["scale"]["25000"]["index beyond names, bytes a file"] <= 64
    assert {each["name"]: each["value"] for each in results["pool"]}["20 clients: errors"] == 0
    assert "2 nodes, 4 KiB files: time against --prefetch off" in printed
    assert "3 nodes load a checkpoint, by safetensors: copies from the store" in printed
    assert "against tar -x alone" in printed
    assert "Reading back, one file: against ext4" in printed
    assert "Draining a checkpoint: against cp and sync" in printed
    assert "among 2,500, against that" in printed
