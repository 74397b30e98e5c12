"""Several metadata services on one etcd. test_faults.py fails them over under load."""

import fcntl
import filecmp
import json
import os
import shutil
import tomllib
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from etcd import Group, Member, Service, roles, wait_for_roles
from harness import KIB, MIB, errno_of, free_port, is_running, stopped, wait_until
from trees import describe, make_files, noise


@pytest.fixture
def group(site, source):
    made = Group(site, 3)
    site.add_store()
    make_files(source, 20, 10 * KIB)
    site.stage(source)
    return made


@pytest.fixture
def pair(site, source):
    made = Group(site, 2)
    site.add_store()
    (source / "file").write_text("content")
    site.stage(source)
    return made


def file_naming_only(site, service):
    lines = site.cluster_file.read_text().splitlines()
    kept = [line for line in lines if not line.startswith(("meta ", "other_metas"))]
    (site.root / "one.toml").write_text("\n".join([*kept, f'meta = "{service.address}"']))
    return ["--cluster", site.root / "one.toml"]


def test_a_cluster_converts_in_place_and_back_under_its_mounts(site, source):
    make_files(source, 20, 10 * KIB)
    site.start_cluster().stage(source)
    volume, mount = site.volume(), site.mount()
    (volume / "before").write_text("alone")
    port = int(tomllib.loads(site.cluster_file.read_text())["meta"].rpartition(":")[2])
    site.meta.kill()

    etcd = ["--etcd", Member.alone(site).url]
    first = Service(site, "meta", *etcd, port=port)
    (site.root / "second").mkdir()
    shutil.copy(site.cluster_file, site.root / "second")
    second = Service(site, "second", *etcd)
    assert wait_for_roles(site, 2) == first.address
    (volume / "between").write_text("together")
    first.kill()
    (volume / "after").write_bytes(noise(MIB))
    assert describe(mount / "set") == describe(source)

    assert "Add --etcd" in Service(site, "meta").complaint()
    leaving = Service(site, "meta", *etcd, "--leave-etcd", port=port)
    assert "has left etcd" in second.complaint()
    wait_until(lambda: "other_metas" not in site.cluster_file.read_text())
    assert site.json("status")["services"] == []
    leaving.kill()
    Service(site, "meta", port=port)
    again = site.mount_volume()
    assert sorted(os.listdir(again)) == ["after", "before", "between"]
    assert (again / "after").read_bytes() == noise(MIB)
    (volume / "last").write_text("alone again")


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_open_files_locks_and_grants_outlast_the_leader(site, source, group, ending):
    site.run("scratch", "create", "vol")
    site.run("grant", "--write", "vol", "--read", "set", "--output", site.root / "grant")
    held = ["--cluster", site.root / "grant"]
    assert len(tomllib.loads(held[1].read_text())["other_metas"]) == 2
    one, other = site.mount_volume(*held, at="one"), site.mount_volume()
    leader = group.leader()
    with (one / "locked").open("w") as locked, (one / "gone").open("w+b", 0) as nameless:
        fcntl.flock(locked, fcntl.LOCK_EX)
        nameless.write(noise(MIB))
        os.fsync(nameless.fileno())
        (other / "gone").unlink()
        getattr(leader.process, ending)()
        leader.process.wait()
        with (other / "locked").open() as rival:
            assert errno_of(fcntl.flock, rival, fcntl.LOCK_EX | fcntl.LOCK_NB) == "EAGAIN"
        os.posix_fadvise(nameless.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(nameless.fileno(), MIB, 0) == noise(MIB)
    assert describe(site.mount(*held) / "set") == describe(source)
    assert sorted(roles(site).values()) == ["leader", "standby", "unready"]
    assert "down" in site.run("status").stdout
    leader.start()
    assert group.leader() is not leader


def test_fast_writers_outlast_the_leader_and_keep_no_room_that_they_reserved(site, source, group):
    def part(number):
        return number.to_bytes(8, "big") + filling[8:]

    def write(path):
        with path.open("wb", 0) as file:
            for number in range(blobs):
                file.write(part(number))
            os.fsync(file.fileno())

    def kill_the_leader_during(work):
        leader, before = group.leader(), len(site.stores[0].blobs())
        with ThreadPoolExecutor() as pool:
            working = pool.submit(work)
            wait_until(lambda: working.done() or len(site.stores[0].blobs()) > before + 20)
            leader.kill()
            working.result()
        leader.start()

    blobs, filling, volume = 100, noise(4 * MIB), site.volume()
    write(source / "large")
    kill_the_leader_during(lambda: write(volume / "large"))
    kill_the_leader_during(lambda: site.stage(source, "later"))
    for path in [site.mount_volume() / "large", site.mount() / "later/large"]:
        assert filecmp.cmp(source / "large", path, shallow=False)
    site.run("verify", "later")
    wait_until(lambda: site.used_bytes() < (2 * blobs + 1) * 4 * MIB)


def test_a_leader_that_wakes_up_deposed_answers_nothing_stale(site, source, group):
    leader = group.leader()
    only_it = file_naming_only(site, leader)
    with stopped(leader):
        site.stage(source, "later")
        site.run("rm", "--force", "set")
        asking = site.start("ls", "--json", *only_it)
    assert [each["name"] for each in json.loads(site.finish(asking).stdout)["datasets"]] == [
        "later"
    ]
    assert group.leader() is not leader
    site.run("verify", "later")


def test_without_a_quorum_datasets_are_read_and_writes_wait(site, source, group):
    site.run("grant", "--read", "set", "--output", site.root / "grant")
    mounts = [site.mount(), site.mount("--cluster", site.root / "grant", at="granted")]
    volume = site.volume()
    site.run("doctor", "--cluster", site.root / "grant")  # So that the store knows of the grant.
    with stopped(group.etcd):
        wait_until(lambda: any("no longer lead" in each.log.read_text() for each in group.services))
        writer = site.spawn("sh", "-c", 'echo kept >"$0"', volume / "file")
        status, doctor = site.start("status"), site.start("doctor")
        for mount in mounts:
            assert describe(mount / "set") == describe(source)
        assert site.finish(status, 1).stdout.count("cannot use etcd") == 3
        assert "no standby is ready" in site.finish(doctor, 1).stdout
        assert is_running(writer)
    site.finish(writer)
    assert (site.mount_volume() / "file").read_text() == "kept\n"


@pytest.mark.parametrize("mishap", ["wiped", "restored"])
def test_an_etcd_that_has_lost_writes_is_refused_and_the_leader_s_database_has_all(
    site, source, pair, mishap
):
    leader, etcd, old = pair.leader(), pair.etcd, site.root / "old"
    with stopped(etcd):
        shutil.copytree(etcd.directory, old)
    site.stage(source, "later")
    pair.leader()
    etcd.kill()
    shutil.rmtree(etcd.directory)
    if mishap == "restored":
        old.rename(etcd.directory)
    etcd.start()
    for service in pair.services:
        wait_until(lambda each=service: "--leave-etcd" in each.log.read_text())
        service.kill()
    leader.start()
    assert "as after a wipe or a restore" in leader.complaint()

    port = int(leader.address.rpartition(":")[2])
    alone = Service(site, leader.directory.name, "--leave-etcd", port=port)
    assert site.labels() == ["later@1", "set@1"]
    alone.kill()
    etcd.control("del", "--prefix", "stokefs/")
    leader.start()
    [other] = [each for each in pair.services if each is not leader]
    wait_for_roles(site, 1)
    other.start()
    assert "move" in other.complaint()
    shutil.rmtree(other.directory / "db")
    other.start()
    pair.leader().kill()
    site.run("verify", "later")


@pytest.mark.slow
def test_the_log_stays_bounded_and_a_standby_that_it_has_left_behind_copies(site, pair):
    volume, standby = site.volume(), pair.standby()
    standby.kill()

    def write(rank):
        with (volume / str(rank)).open("wb", 0) as file:
            for number in range(160):
                os.pwrite(file.fileno(), noise(30 * KIB, number), 0)
                os.fsync(file.fileno())

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(write, range(32)))
    wait_until(lambda: len(pair.etcd.control("get", "--prefix", "stokefs/")) < 140 * MIB)
    before = standby.log.read_text().count("copying the database")
    standby.start()
    pair.leader().kill()
    assert standby.log.read_text().count("copying the database") > before
    assert (site.mount_volume() / "31").read_bytes() == noise(30 * KIB, 159)


def test_etcd_sees_no_name_key_or_byte_and_keeps_only_what_a_standby_lacks(site, pair):
    def stored():
        return pair.etcd.control("get", "--prefix", "stokefs/")

    volume, standby = site.volume(), pair.standby()
    standby.kill()
    (volume / "telling-name").write_text("telling content")
    assert "stokefs/log/" in stored()
    assert "telling" not in stored()
    assert tomllib.loads(site.cluster_file.read_text())["key"] not in stored()
    standby.start()
    wait_until(lambda: "stokefs/log/" not in stored())


def test_the_metrics_show_leader_standbys_and_lag(site):
    group, port = Group(site, 1), free_port()
    group.options += ["--metrics", f"127.0.0.1:{port}"]
    watched = group.add()

    def metric(name):
        text = (
            urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=30).read().decode()
        )
        lines = [line for line in text.splitlines() if line.startswith(f"stokefs_meta_{name}")]
        return float(lines[0].split()[-1]) if lines else None

    assert group.standby() is watched
    assert (metric("is_leader"), metric("has_leader")) == (0, 1)
    with stopped(group.etcd, site.meta):
        wait_until(lambda: metric("lag_seconds") > 1 and metric("has_leader") == 0)
        site.meta.kill()
    wait_until(lambda: metric("is_leader") == metric("takeovers_total") == 1)
    wait_until(lambda: metric("ready_standbys") == 0)
    site.meta.start()
    wait_until(lambda: metric("ready_standbys") == 1)


def test_a_backup_restores_to_a_service_that_is_alone(site, pair):
    site.run("backup", site.root / "backup")
    for service in pair.services:
        service.kill()
    shutil.rmtree(site.root / "meta")
    restored = Service(site, "meta", "--restore", site.root / "backup")
    site.run("status", "--wait-stores", 1)
    site.run("verify", "set")
    restored.kill()
    assert "has not followed" in Service(site, "meta", *pair.options).complaint()


def test_mistakes_are_named_and_spoil_nothing(site, pair):
    def refusal(*words, status=1):
        return site.run("meta", "--dir", site.root / "new", *words, status=status).stderr

    listen = ["--listen", f"127.0.0.1:{free_port()}"]
    assert "give --listen a port" in refusal(*pair.options, status=2)
    assert "http://HOST:2379" in refusal(*listen, "--etcd", "127.0.0.1:1")
    assert "absent" in refusal(*listen, *pair.options, "--etcd-ca", site.root / "absent")
    assert "no database" in refusal(*listen, *pair.options, "--leave-etcd")
    assert "--cluster" in refusal(*listen, *pair.options)
    site.run("grant", "--read", "set", "--output", site.root / "grant")
    assert "grant" in refusal(*listen, *pair.options, "--cluster", site.root / "grant")
    Service(site, "new", *pair.options, "--cluster", site.cluster_file)
    wait_for_roles(site, 3)


def test_etcd_may_demand_a_certificate_and_a_dead_member_is_passed_over(site, source):
    certificate, key = site.root / "etcd.crt", site.root / "etcd.key"
    words = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/O=test"]
    words += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    site.finish(site.spawn("openssl", *words))
    words = ["--cert-file", certificate, "--key-file", key, "--trusted-ca-file", certificate]
    etcd = Member.alone(site, *words, "--client-cert-auth", scheme="https")
    etcd.url = f"https://127.0.0.1:{free_port()}, {etcd.url}/"
    words = ["--etcd-ca", certificate, "--etcd-cert", certificate, "--etcd-key", key]
    Group(site, 1, *words, etcd=etcd)
    site.add_store()
    assert site.stage(source) == "set@1"


def test_the_file_of_a_restarted_service_leads_past_it_and_names_each_once(site, source, group):
    site.meta.kill()
    site.meta.start()
    group.leader()
    named = tomllib.loads(site.cluster_file.read_text())
    assert sorted([named["meta"], *named["other_metas"]]) == sorted(roles(site))
    site.meta.kill()
    assert describe(site.mount() / "set") == describe(source)

    named = site.cluster_file.read_text().replace("= [", f'= ["{site.meta.address}", ')
    (site.root / "twice.toml").write_text(named)
    site.run("verify", "set", "--cluster", site.root / "twice.toml")


def test_leaving_without_etcd_is_refused_beside_a_leader_or_a_later_database(site, source, pair):
    leader, behind = pair.leader(), pair.standby()
    behind.kill()
    site.stage(source, "later")
    words = ["meta", "--dir", behind.directory, "--listen", behind.address, "--leave-etcd"]
    assert f"{leader.address} is serving" in site.fails(*words)
    pair.etcd.control("del", "--prefix", "stokefs/")
    wait_until(lambda: "--leave-etcd" in leader.log.read_text())
    assert f"that of {leader.address} at entry" in site.fails(*words)


def test_a_service_that_is_gone_can_be_forgotten(site, group):
    gone = group.services.pop()
    gone.kill()
    group.etcd.control("del", f"stokefs/members/{gone.address}")
    group.leader()
    wait_until(lambda: gone.address not in site.cluster_file.read_text())
