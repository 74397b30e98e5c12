"""What pods see of upgrades and failures. `tests/run kubernetes` runs these."""

import json

import pytest
from chart import DRAINED, IMAGE, SYSTEM, Team, eventually, installed, pod_spec

MAKE = "for n in $(seq 40); do head -c 700K /dev/urandom >$n; done; sha256sum * >SUMS"

# Direct reads reach the mount every time. Any error ends the pod.
READ = """
exec 3</data/1
for round in $(seq 100000); do
  while read -r sum name; do
    [ "$(dd if=/data/$name iflag=direct bs=1M status=none | sha256sum)" = "$sum  -" ]
  done </data/SUMS
  echo $round >/out/next; mv /out/next /out/round; echo $round; sleep 0.5
done
"""


@pytest.fixture
def release():
    with installed() as made:
        yield made


class Reader:
    def __init__(self, release):
        self.team = Team(release, "team")
        self.volumes = {"data": self.team.stage(MAKE), "out": self.team.claim("out", drain_to="a")}
        self.team.start("reader", READ, **self.volumes)
        self.assert_goes_on()

    def rounds(self):
        self.team.await_phase("reader", "Running")
        return len(self.team.kubectl("logs", "reader").split())

    def assert_goes_on(self):
        before = self.rounds()
        eventually(lambda: self.rounds() > before + 1, self.team.release.describe)


def key_of(release):
    return release.node.get("secret", "-n", SYSTEM, "stokefs-cluster")["data"]["key"]


def test_a_reader_sees_no_error_as_the_driver_is_killed_and_all_is_upgraded(release):
    reader, node = Reader(release), release.node
    team, key = reader.team, key_of(release)
    release.restart("driver")
    reader.assert_goes_on()
    release.kill(*eventually(lambda: release.pids("^stokefs-csi node")))  # As for memory.
    reader.assert_goes_on()
    [datasets] = [each for each in release.shared_mounts() if "team.set" in node.run("ls", each)]
    [mounter] = [pod["metadata"]["name"] for pod in release.pods("mounter")]
    stats = node.kubectl(
        "exec", "-n", SYSTEM, mounter, "--", "stokefs", "stats", "--json", datasets
    )
    release.kill(json.loads(stats)["worker_pid"])
    reader.assert_goes_on()

    node.run("ctr", "--namespace=k8s.io", "images", "tag", IMAGE, "localhost/stokefs:next")
    release.upgrade(image={"tag": "next"})
    reader.assert_goes_on()
    assert key_of(release) == key
    images = {pod["spec"]["containers"][0]["image"]: pod for pod in release.pods("mounter")}
    assert "deletionTimestamp" in images.pop(IMAGE)["metadata"]
    team.start("later", **reader.volumes)
    assert int(team.execute("later", "cd /data; sha256sum --quiet -c SUMS; cat /out/round")) > 0

    # Even a mounter that someone deletes serves on, and has a successor meanwhile.
    [new] = [pod["metadata"]["name"] for pod in images.values()]
    node.kubectl("delete", "pod", "-n", SYSTEM, new, "--wait=false")
    node.restart_kubelet()
    assert team.run("wc -l </data/SUMS", **reader.volumes) == "40\n"
    reader.assert_goes_on()
    team.execute("later", "cd /data; sha256sum --quiet -c SUMS")
    team.kubectl("delete", "pods", "--all")
    release.assert_no_mount_is_left()
    eventually(lambda: len(release.pods("mounter")) == 1, release.describe)


def test_after_a_reboot_a_pod_has_its_version_and_its_files_and_nothing_else_is_left(release):
    team = Team(release, "team")
    volumes = {"data": team.stage("echo 1 >version"), "out": team.claim("out")}
    script = "cat /data/version >>/out/log; exec sleep 3600"
    team.apply("Pod", "lasting", spec=pod_spec(script, **volumes) | {"restartPolicy": "Always"})
    team.start("ending", **volumes)
    eventually(lambda: team.execute("ending", "cat /out/log || true") == "1\n")
    team.stage("echo 2 >version")
    release.node.reboot()
    team.kubectl("wait", "pod/lasting", "--for=condition=ready", "--timeout=280s")
    eventually(lambda: team.execute("lasting", "cat /out/log") == "1\n1\n")
    team.kubectl("delete", "pods", "--all")
    release.assert_no_mount_is_left()
    volumes = ["find", "/var/lib/kubelet/pods", "-path", "*/kubernetes.io~csi/*"]
    eventually(lambda: not release.node.run(*volumes))


def test_a_pool_converts_to_failover_and_back_under_a_reader_and_survives_a_reinstall(release):
    reader, node = Reader(release), release.node
    stores = [
        {"name": name, "path": f"/srv/{name}", "port": 7701 + len(name)} for name in ["a", "bb"]
    ]
    stores.append({"name": "default", "path": "/var/lib/stokefs/store", "port": 7701})
    release.upgrade(meta={"failover": True}, stores=stores)

    def roles():
        status = json.loads(release.stokefs("status", "--wait-stores=3", "--json"))
        return {each["address"].split(".")[0]: each["role"] for each in status["services"]}

    for _ in range(2):
        eventually(lambda: sorted(roles().values()) == ["leader", "standby", "standby"], roles)
        [leader] = [name for name, role in roles().items() if role == "leader"]
        node.kubectl("delete", "pod", "-n", SYSTEM, leader, "stokefs-etcd-1", "--grace-period=1")
        reader.assert_goes_on()
        release.upgrade()
    stranger = "etcdctl --insecure-skip-tls-verify --command-timeout=3s --endpoints "
    stranger += f"https://stokefs-etcd-0.stokefs-etcd.{SYSTEM}:2379 get --prefix stokefs/ 2>&1"
    assert "stokefs/" not in reader.team.run(f"! {stranger}")

    with pytest.raises(AssertionError, match="meta.leaveEtcd both true"):
        release.upgrade(meta={"failover": False})
    release.upgrade(meta={"failover": True, "leaveEtcd": True})
    reader.assert_goes_on()
    assert roles() == {}
    release.upgrade(meta={"leaveEtcd": False, "failover": False})
    reader.assert_goes_on()

    reader.team.kubectl("delete", "pod", "reader")
    release.assert_no_mount_is_left()
    node.helm("uninstall", "stokefs", "--namespace", SYSTEM, "--wait")
    release.upgrade()
    script = "cd /data; sha256sum --quiet -c SUMS; cat /out/round"
    assert int(reader.team.run(script, **reader.volumes)) > 0


def test_a_volume_that_the_pool_has_lost_comes_back_with_its_class_s_replicas():
    stores = [{"name": f"disk{n}", "path": f"/srv/disk{n}", "port": 7701 + n} for n in range(2)]
    with installed(stores=stores, claims={"replicas": 2}) as release:
        team = Team(release, "team")
        claim = team.claim("out", drain_to="run")
        team.run("echo 1 >/out/file", out=claim)
        [name] = release.volumes()
        eventually(
            lambda: release.node.attempt("test", "-e", f"{DRAINED}/team/run/file").returncode == 0
        )
        release.assert_no_mount_is_left()
        release.stokefs("scratch", "rm", "--force", name)
        assert team.run("cat /out/file", out=claim) == "1\n"
        assert release.volumes()[name]["replicas"] == 2
