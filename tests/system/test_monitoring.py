"""Metrics and health checks, the dashboard and alerts that use them, and top."""

import json
import os
import re
import subprocess
import termios

import pytest
import yaml
from etcd import Member, Service
from harness import MIB, PROGRAM, ROOT, errno_of, free_port, frozen, is_gone, stopped, wait_until
from metrics import fetch, samples
from trees import noise

NAME = r"stokefs_\w+"


@pytest.fixture
def ports(site, source):
    """Of one daemon of each kind, after a little work."""
    ports = {role: free_port() for role in ["meta", "store", "mount", "drain"]}
    flags = {role: ["--metrics", f"127.0.0.1:{port}"] for role, port in ports.items()}
    site.start_cluster(meta=flags["meta"], store=flags["store"])
    (source / "file").write_bytes(noise(5 * MIB))
    site.stage(source)
    (site.mount(*flags["mount"]) / "set/file").read_bytes()
    (site.volume("--drain-to", site.root / "kept") / "saved").write_text("saved")
    site.start("drain", "vol", "--follow", *flags["drain"])
    wait_until((site.root / "kept/saved").exists)
    return ports


def test_every_daemon_counts_what_it_has_done(ports):
    assert [fetch(port, "/healthz") for port in ports.values()] == [(200, "ok\n")] * 4
    assert fetch(ports["meta"], "/other")[0] == 404
    meta, store, mount = (samples(ports[role]) for role in ["meta", "store", "mount"])
    assert (meta["stokefs_versions"], meta['stokefs_volume_used_bytes{volume="vol"}']) == (1, 5)
    assert store["stokefs_store_written_bytes_total"] == 5 * MIB
    assert mount["stokefs_mount_fetched_bytes_total"] >= 5 * MIB
    reads = mount['stokefs_mount_request_seconds_count{kind="read"}']
    assert reads == mount['stokefs_mount_request_seconds_bucket{kind="read",le="+Inf"}'] > 0
    wait_until(lambda: samples(ports["drain"])['stokefs_drain_bytes_total{volume="vol"}'] == 5)


def test_the_dashboard_the_alerts_and_the_manual_name_only_metrics_that_exist(site, ports):
    etcd = ["--etcd", Member.alone(site).url]
    for name, cluster in [
        ("leader", []),
        ("standby", ["--cluster", site.root / "leader/cluster.toml"]),
    ]:
        ports[name] = free_port()
        Service(site, name, *etcd, *cluster, "--metrics", f"127.0.0.1:{ports[name]}")
        wait_until((site.root / name / "cluster.toml").exists)
    wait_until(lambda: "stokefs_meta_ready_standbys" in samples(ports["leader"]))
    wait_until(
        lambda: "standing by" in (site.root / "standby.log").read_text().rpartition("copying")[2]
    )
    served = {re.match(NAME, key)[0] for port in ports.values() for key in samples(port)}
    folder = ROOT / "deploy/monitoring"
    panels = json.loads((folder / "dashboard.json").read_text())["panels"]
    [group] = yaml.safe_load((folder / "alerts.yml").read_text())["groups"]
    for query in [*group["rules"], *(target for panel in panels for target in panel["targets"])]:
        assert set() < set(re.findall(NAME, query["expr"])) <= served, query
    families = {re.sub("_(bucket|count|sum)$", "", name) for name in served}
    assert set(re.findall(NAME, (ROOT / "docs/monitoring.md").read_text())) == families


def test_health_follows_the_cluster_and_a_mount_s_metrics_outlive_its_worker(site, ports):
    with stopped(site.meta):
        wait_until(lambda: fetch(ports["store"], "/healthz")[0] == 503)
        assert "metadata service" in fetch(ports["store"], "/healthz")[1]
    wait_until(lambda: fetch(ports["store"], "/healthz")[0] == 200)
    site.finish(site.spawn("kill", "-9", site.worker(site.root / "mount")))
    site.worker(site.root / "mount")
    assert samples(ports["mount"])["stokefs_mount_worker_restarts_total"] == 1
    taken = f"127.0.0.1:{ports['meta']}"
    assert "another --metrics" in site.fails("mount", site.root / "no", "--metrics", taken)


def test_a_worker_that_waits_for_the_metadata_service_says_so(site, ports):
    worker = site.worker(site.root / "mount")
    with stopped(site.meta):
        site.finish(site.spawn("kill", "-9", worker))
        wait_until(lambda: is_gone(worker))
        status, cause = fetch(ports["mount"], "/healthz")
    assert (status, "metadata service" in cause) == (503, True)
    wait_until(lambda: fetch(ports["mount"], "/healthz")[0] == 200)


def test_a_mount_whose_grant_has_ended_is_not_healthy(cluster):
    held, port = cluster.root / "grant.toml", free_port()
    cluster.run("grant", "--read", "set", "--label", "alice", "--output", held)
    cluster.mount("--cluster", held, "--metrics", f"127.0.0.1:{port}")
    cluster.run("revoke", "alice")
    wait_until(lambda: "revoked" in fetch(port, "/healthz")[1])


def test_top_fits_its_terminal(cluster):
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (4, 20))
    words = [PROGRAM, "top", cluster.mount(), "--count", "1"]
    subprocess.run(words, env=cluster.env, stdout=terminal, check=True, timeout=30)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        lines = [shown.readline().removeprefix(b"\33[H\33[2J").strip() for _ in range(3)]
        assert errno_of(shown.readline) == "EIO"
    assert lines == [b"StokeFS at 127.0.0.1", b"", b"STORE  ADDRESS"]


@pytest.mark.alone  # A mount that is kept from the cores does not answer either.
def test_top_marks_a_mount_that_is_stopped_and_shows_the_others(cluster):
    one, other = cluster.mount(at="one"), cluster.mount(at="other")
    with frozen(cluster.worker(one)):
        rows = cluster.json("top", one / "set/folder", other, "--count", 1)["mounts"]
        assert f"{one} (does not answer)" in cluster.run("top", "--count", 1).stdout
    assert [(row["state"], row["reads_per_s"]) for row in rows] == [("silent", None), ("up", 0)]


def test_stats_gives_up_on_a_mount_that_is_stopped(cluster):
    mount = cluster.mount()
    with frozen(cluster.worker(mount)):
        assert "has not answered" in cluster.fails("stats", mount)


def test_top_shows_which_job_reads_and_a_grant_sees_only_its_own(site, source):
    site.start_cluster(store=["--max-bandwidth", "16M"])
    (source / "file").write_bytes(noise(48 * MIB))
    site.stage(source)
    site.run("grant", "--read", "set", "--output", site.root / "grant.toml")
    site.run("mount", site.root / "mount", env=site.env | {"SLURM_JOB_ID": "42"})
    site.spawn(
        "sh",
        "-c",
        f"while dd if={site.root}/mount/set/file iflag=direct bs=1M of=/dev/null; do :; done",
    )
    view = site.json("top", site.root / "mount", "--count", 1)
    [store], [job], [mount] = view["stores"], view["jobs"], view["mounts"]
    assert job["job"] == "slurm:42"
    assert min(store["read_bytes_per_s"], job["read_bytes_per_s"], mount["waited_share"]) > 0
    assert re.search(
        r"slurm:42 .* MiB/s", site.run("top", site.root / "mount", "--count", 1).stdout
    )
    held = ["--cluster", site.root / "grant.toml"]
    assert site.json("top", site.root / "mount", "--count", 1, *held)["jobs"] == []
    assert "not on a StokeFS mount" in site.fails("top", site.root)
