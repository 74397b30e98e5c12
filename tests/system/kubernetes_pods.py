"""Pods and claims on a real kubelet, with the chart installed. See `tests/run kubernetes`."""

import hashlib
import json
import re
import time

import pytest
import yaml
from chart import (
    DRAINED,
    IMAGE,
    SYSTEM,
    TRAINER,
    Team,
    eventually,
    image,
    inline,
    installed,
    pod_spec,
)
from harness import KIB, ROOT, tool
from s3 import KEYS
from trees import noise, write_files

EXAMPLES = ROOT / "docs/examples/kubernetes"


@pytest.fixture(scope="module")
def release():
    drainer = {"volume": "shared.logs", "target": "/drain/_shared/logs"}
    with installed(drainers=[drainer]) as made:
        yield made


@pytest.fixture
def team(release, request):
    made = Team(release, "t" + hashlib.sha256(request.node.name.encode()).hexdigest()[:6])
    release.node.kubectl(
        "label", "namespace", made.name, "pod-security.kubernetes.io/enforce=restricted"
    )
    yield made
    made.kubectl("delete", "jobs,pods", "--all", "--cascade=foreground")
    release.assert_no_mount_is_left()


def volume_of(team, claim):
    eventually(lambda: team.get("pvc", claim)["status"]["phase"] == "Bound", team.release.describe)
    name = team.get("pvc", claim)["spec"]["volumeName"]
    return name, team.node.get("pv", name)["spec"]["csi"]["volumeAttributes"]["volume"]


def await_removal(team, persistent_volume, volume):
    listing = ["get", "pv", "--output=name"]
    eventually(lambda: persistent_volume not in team.node.kubectl(*listing), team.release.describe)
    assert volume not in team.release.volumes()


def test_the_examples_stage_train_and_resume(release, tmp_path):
    release.node.import_image(image("--trainer")[0])
    team = Team(release, "team")
    files = {f"class{number % 3}/{number}": noise(40 * KIB, number) for number in range(600)}
    write_files(tmp_path, files)
    tmp_path.chmod(0o700)  # Only fsGroup lets the pod in.
    digest = 0
    for name, content in files.items():
        digest ^= int(hashlib.sha256(name.encode() + content).hexdigest(), 16)
    size = {"accessModes": ["ReadOnlyMany"], "storageClassName": "raw"}
    host = {"capacity": {"storage": "1Gi"}, "hostPath": {"path": str(tmp_path)}}
    team.apply("PersistentVolume", "raw", spec=size | host)
    asked = {"resources": {"requests": {"storage": "1Gi"}}}
    team.apply("PersistentVolumeClaim", "raw", spec=size | asked)

    def apply(example, epochs=20):
        text = (EXAMPLES / example).read_text().replace('"20"', f'"{epochs}"')
        text = text.replace("STOKEFS_IMAGE", IMAGE).replace("PYTORCH_IMAGE", TRAINER)
        team.kubectl("apply", "--filename=-", input=text)

    def logs():
        words = ["kubectl", "logs", "-n", team.name, "--selector=job-name=train", "--tail=-1"]
        return team.node.attempt(*words).stdout

    apply("stage.yaml")
    team.kubectl("wait", "job/stage", "--for=condition=complete", "--timeout=120s")
    team.kubectl("create", "configmap", "train", f"--from-file={EXAMPLES}/train.py")
    apply("train.yaml", 100_000)
    eventually(lambda: "epoch 2: saved" in logs(), lambda: logs() + release.describe())
    team.kubectl("delete", "pods", "--selector=job-name=train", "--grace-period=1")
    resumed = eventually(lambda: re.search(r"resuming after epoch (\d+)\nepoch", logs()), logs)
    assert int(resumed[1]) >= 2
    assert set(re.findall(r"digest (\w+)", logs())) == {f"{digest:064x}"}

    # A new claim continues from what the old one has drained.
    old = volume_of(team, "checkpoints")
    last = int(re.findall(r"epoch (\d+): saved", logs())[-1])
    team.kubectl("patch", "job/train", "--patch", '{"spec": {"suspend": true}}')
    team.kubectl("delete", "pods", "--selector=job-name=train", "--grace-period=1")
    team.kubectl("delete", "job/train", "pvc/checkpoints")
    apply("train.yaml", 1)
    team.kubectl("wait", "job/train", "--for=condition=complete", "--timeout=180s")
    assert int(re.fullmatch(r"resuming after epoch (\d+)\n", logs())[1]) >= last
    await_removal(team, *old)
    assert "last.pt" in team.node.run("ls", f"{DRAINED}/team/run7")
    team.kubectl("delete", "jobs", "--all", "--cascade=foreground")


def test_a_job_and_a_job_set_keep_one_version_and_other_pods_get_the_newest(team):
    data = team.stage("echo 1 >version")

    def run_job(name, **metadata):
        spec = {"completions": 2, "template": {"spec": pod_spec(script, data=data)}}
        metadata |= {"name": name, "namespace": team.name}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}
        team.node.apply(job)

    def running(job):
        chosen = ["pods", f"--selector=job-name={job}", "--field-selector=status.phase=Running"]
        return eventually(lambda: team.get(*chosen)["items"])[0]["metadata"]["name"]

    script = "until [ -e /tmp/end ]; do sleep 0.2; done"
    # No controller of JobSets runs here, and an owner of an unknown kind is left alone.
    kind = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "controller": True}
    owners = [kind | {"name": "set", "uid": "00000000-0000-0000-0000-000000000007"}]
    run_job("plain")
    run_job("leader", ownerReferences=owners)
    first = running("plain")
    running("leader")
    team.stage("echo 2 >version")
    run_job("workers", ownerReferences=owners)
    assert team.execute(first, "cat /data/version; touch /tmp/end") == "1\n"
    eventually(lambda: running("plain") != first)
    team.start("alone", data=data)
    team.start("claimed", data=team.claim("data", dataset=f"{team.name}.set@1"))
    pods = [running("plain"), running("workers"), "alone", "claimed"]
    assert [team.execute(pod, "cat /data/version") for pod in pods] == ["1\n", "1\n", "2\n", "1\n"]
    assert len(team.release.shared_mounts()) == 1


def test_a_pod_is_told_why_it_gets_nothing_and_never_gets_another_namespace_s_data(team, release):
    other = Team(release, team.name + "-other")
    theirs = other.stage("echo secret >file")
    other.claim("out")
    team.stage("echo 1 >file")
    team.set_secret(release.stokefs("grant", "--read", "*", "--label", "ended"), name="ended")
    release.stokefs("revoke", "ended")
    cases = {
        "dataset": (theirs, "grant does not cover it"),
        "volume": (inline(volume=volume_of(other, "out")[1]), "does not allow reading"),
        "ended": (inline("ended", dataset=f"{team.name}.set"), "revoked"),
        "path": (inline(dataset="../../../etc"), "is not a valid dataset name"),
        "option": (inline(dataset=f"{team.name}.set", log="/x"), 'no attribute "log"'),
    }
    for name, (volume, _) in cases.items():
        team.start(name, data=volume)
    for name, (_, words) in cases.items():
        team.await_event("pod", name, words)
        assert team.get("pod", name)["status"]["phase"] == "Pending"
    team.set_secret(other.grant)
    team.claim("out")
    team.await_event("pvc", "out", f"need a grant with --write '{team.name}.*'")


def test_a_claim_has_a_quota_that_can_grow_and_is_shared_and_may_be_read_only(team):
    out = team.claim("out", "10Mi", disposable="true")
    names = volume_of(team, "out")
    team.start("writer", out=out)
    team.start("reader", out=inline(volume=names[1], read_only=True))
    fill = "dd if=/dev/urandom of=/out/large bs=1M count=20 conv=fsync 2>&1"
    assert "quota" in team.execute("writer", f"! {fill}")
    team.claim("out", "1G", disposable="true")
    eventually(lambda: team.get("pvc", "out")["status"]["capacity"]["storage"] == "1G")
    assert team.release.volumes()[names[1]]["quota_bytes"] == 10**9
    written = team.execute("writer", f"{fill} >/dev/null; sha256sum /out/large")
    assert team.execute("reader", "sha256sum /out/large") in written
    assert "Read-only" in team.execute("reader", "! touch /out/new 2>&1")
    team.kubectl("delete", "pods,pvc", "--all")
    await_removal(team, *names)


def test_deleting_a_claim_never_deletes_undrained_data(team):
    node, target = team.node, f"{DRAINED}/{team.name}/run"
    volumes = {"kept": team.claim("kept"), "out": team.claim("out", drain_to="run")}
    team.claim("empty")
    kept, out, empty = (volume_of(team, name) for name in ["kept", "out", "empty"])
    node.run("sh", "-ec", f"mv {target} {target}.away; touch {target}")
    team.run("echo 1 >/kept/file; echo 2 >/out/file", **volumes)
    team.await_event("pvc", "out", "not being drained")
    node.kubectl("delete", "pv", out[0], "--wait=false")
    team.kubectl("delete", "pvc", "--all")
    team.release.restart("provisioner")
    await_removal(team, *empty)
    team.await_event("pv", kept[0], "no target to drain them to")
    team.await_event("pv", out[0], "is kept")
    team.claim("next", drain_to="run")
    team.await_event("pvc", "next", "waits until that is drained")
    assert {kept[1], out[1]} <= set(team.release.volumes())

    node.run("sh", "-ec", f"rm {target}; mv {target}.away {target}")
    await_removal(team, *out)
    assert (
        team.run("cat /out/file; echo 3 >>/out/file", out=team.claim("next", drain_to="run"))
        == "2\n"
    )
    node.kubectl("annotate", "pv", kept[0], "stokefs/disposable=true")
    await_removal(team, *kept)
    names = volume_of(team, "next")
    node.kubectl("delete", "namespace", team.name)
    await_removal(team, *names)
    assert node.run("cat", f"{target}/file") == "2\n3\n"


def test_a_claim_that_is_changed_or_deleted_before_it_is_bound_leaves_no_volume(team, release):
    node, folder = team.node, f"{DRAINED}/{team.name}"
    for name in ["deleted", "changed"]:
        script = f"mkdir -p {folder}/{name}; head -c 9M /dev/urandom >{folder}/{name}/large"
        node.run("sh", "-ec", script)
        team.claim(name, "1Mi", drain_to=name)
        team.await_event("pvc", name, "quota")

    def own_volumes():
        return [each for name, each in release.volumes().items() if name.startswith(team.name)]

    assert len(own_volumes()) == 2
    assert team.get("pvc", "changed")["status"]["phase"] == "Pending"
    scale = ["scale", "-n", SYSTEM, "deployment/stokefs-provisioner"]
    node.kubectl(*scale, "--replicas=0")
    eventually(lambda: not release.pods("provisioner"))
    team.kubectl("delete", "pvc", "deleted")
    team.claim("changed", "1Mi", drain_to="empty")
    node.kubectl(*scale, "--replicas=1")
    names = volume_of(team, "changed")
    eventually(lambda: len(own_volumes()) == 1, release.describe)
    assert own_volumes()[0]["drain_to"].endswith("/empty")
    assert team.get("pvc", "changed")["status"]["capacity"]["storage"] == "1Mi"
    eventually(lambda: f"{team.name}/deleted" not in node.kubectl("get", "pv"))
    assert node.run("stat", "-c%s", f"{folder}/deleted/large") == f"{9 << 20}\n"
    team.kubectl("delete", "pvc", "changed")
    await_removal(team, *names)


def test_a_slip_in_a_pending_claim_gives_no_target_two_volumes(team, release):
    folder = f"{DRAINED}/{team.name}/run"
    team.node.run("sh", "-ec", f"mkdir -p {folder}; head -c 9M /dev/urandom >{folder}/large")
    team.claim("first", "1Mi", drain_to="run")
    team.await_event("pvc", "first", "quota")
    team.claim("first", "1Mi", drain_to="run", drain_deletions="true")
    team.await_event("pvc", "first", "has none of that name")
    team.claim("second", drain_to="run")
    second = volume_of(team, "second")
    team.claim("first", "1Mi", drain_to="run")
    team.await_event("pvc", "first", "waits until that is drained")
    assert [name for name in release.volumes() if name.startswith(team.name)] == [second[1]]
    team.kubectl("delete", "pvc", "--all")
    await_removal(team, *second)


def test_a_retained_volume_is_drained_and_stays_and_a_hopeless_one_can_be_given_up(team):
    node, folder = team.node, f"{DRAINED}/{team.name}"
    volumes = {name: team.claim(name, drain_to="{claim}") for name in ["retained", "hopeless"]}
    retained, hopeless = (volume_of(team, name) for name in volumes)
    retain = {"spec": {"persistentVolumeReclaimPolicy": "Retain"}}
    node.kubectl("patch", "pv", retained[0], "--patch", json.dumps(retain))
    node.run("sh", "-ec", f"rm -r {folder}/hopeless; touch {folder}/hopeless")
    team.run("echo 1 | tee /retained/file /hopeless/file", **volumes)
    team.kubectl("delete", "pvc", "--all")
    node.kubectl("delete", "pv", retained[0])
    assert node.run("cat", f"{folder}/retained/file") == "1\n"
    assert retained[1] in team.release.volumes()
    team.await_event("pv", hopeless[0], "stokefs/disposable=true")
    node.kubectl("annotate", "pv", hopeless[0], "stokefs/disposable=true")
    await_removal(team, *hopeless)


def test_a_namespace_s_volumes_go_with_it_even_after_its_grant_was_replaced(team, release):
    team.claim("out", disposable="true")
    names = volume_of(team, "out")
    team.set_secret(release.stokefs("grant", "--write", f"{team.name}.*"))
    release.stokefs("revoke", team.name)
    time.sleep(25)  # The provisioner reads a Secret every 20 s.
    team.node.kubectl("delete", "namespace", team.name)
    await_removal(team, *names)


def test_huge_claims_and_those_of_other_classes_hold_nobody_up(team):
    spec = {"storageClassName": "none", "accessModes": ["ReadWriteOnce"]}
    spec["resources"] = {"requests": {"storage": "1Gi"}}
    huge = [
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": spec}
        | {"metadata": {"name": f"huge{number}", "annotations": {"note": "x" * 250_000}}}
        for number in range(80)
    ]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": huge})
    team.kubectl("create", "--filename=-", input=listed)
    posing = {"volume.kubernetes.io/storage-provisioner": "csi.stokefs"}
    spec |= {"storageClassName": "standard", "accessModes": ["ReadWriteMany"]}
    spec["resources"] = {"requests": {"storage": "100Ti"}}
    team.apply("PersistentVolumeClaim", "posing", posing, spec=spec)
    team.release.restart("provisioner")
    team.claim("out")
    volume_of(team, "out")
    team.await_event("pvc", "posing", "is not StokeFS's")
    team.kubectl("delete", "pvc", "--all", "--wait=false")


def test_a_claim_cannot_name_a_path_or_an_option(team):
    cases = {
        "absolute": ({"drain_to": "/etc"}, "cannot name a path"),
        "above": ({"drain_to": "../team"}, "cannot name a path"),
        "below": ({"drain_to": "run/link"}, "cannot name a path"),
        "mistyped": ({"drain": "run"}, "StokeFS has none of that name"),
        "yes": ({"drain_to": "run", "drain_deletes": "yes"}, "neither true nor false"),
        "keyless": ({"drain_to": "s3://bucket/run"}, "needs AWS_ACCESS_KEY_ID"),
    }
    for name, (settings, _) in cases.items():
        team.claim(name, **settings)
    for name, (_, words) in cases.items():
        team.await_event("pvc", name, words)
    assert not [name for name in team.release.volumes() if name.startswith(team.name)]


def test_a_volume_that_its_tenant_has_pointed_elsewhere_is_not_drained(team):
    team.claim("out", drain_to="run")
    volume = volume_of(team, "out")[1]
    swap = f"stokefs scratch rm {volume}; stokefs scratch create {volume} --drain-to /drain/victim"
    grant = {"secret": {"secretName": "stokefs-grant"}}
    team.run(swap, grant=grant, drain={"emptyDir": {}})
    team.run("echo 1 >/out/file", out=inline(volume=volume))
    team.await_event("pvc", "out", "STOKEFS_ONLY_TARGET")
    assert "victim" not in team.node.run("ls", DRAINED)


def test_a_claim_drains_to_s3_with_its_namespace_s_keys(team, site):
    settings = {"MINIO_ROOT_USER": KEYS["AWS_ACCESS_KEY_ID"], "MINIO_CI_CD": "on"}
    settings |= {"MINIO_ROOT_PASSWORD": KEYS["AWS_SECRET_ACCESS_KEY"], "MINIO_UPDATE": "off"}
    (site.root / "s3/bucket").mkdir(parents=True)
    server = [tool("minio", "minio-server"), "server", "--quiet", site.root / "s3"]
    variables = [f"{name}={value}" for name, value in settings.items()]
    site.spawn(*team.node.words("env", *variables, *server, f"--address={team.node.address}:9000"))
    team.set_secret(team.grant, **{name: f"{value}\n" for name, value in KEYS.items()})
    target = "s3://bucket/a run; $(x) --overwrite"
    team.run("echo 1 >/out/file", out=team.claim("out", drain_to=target))
    names = volume_of(team, "out")
    assert team.release.volumes()[names[1]]["drain_to"] == target
    team.kubectl("delete", "pvc", "out")
    await_removal(team, *names)
    assert team.run("cat /out/file", out=team.claim("again", drain_to=target)) == "1\n"
    names = volume_of(team, "again")
    team.kubectl("delete", "pvc", "again")
    await_removal(team, *names)
    team.release.kill(*team.release.pids(f"minio server --quiet {site.root}"))


def test_the_chart_s_drainer_drains_a_volume_that_no_claim_has(team, release):
    team.set_secret(release.stokefs("grant", "--write", "shared.logs"))
    team.run("echo 1 >/out/file", out=inline(volume="shared.logs"))
    words = ["cat", f"{DRAINED}/_shared/logs/file"]
    eventually(lambda: team.node.attempt(*words).stdout == "1\n", release.describe)


def test_the_accounts_can_read_no_other_secret_and_make_no_pod(release):
    for account in ["stokefs-driver", "stokefs-provisioner"]:
        who = f"--as=system:serviceaccount:{SYSTEM}:{account}"
        for act in ["get secret/stokefs-cluster", "list secrets", "create pods", "delete pvc"]:
            asked = release.node.attempt(
                "kubectl", "auth", "can-i", *act.split(), who, "-n", SYSTEM
            )
            assert asked.stdout.strip() == "no"


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        ({"name": "a"}, "have the name a"),
        ({"port": 7701}, "different ports"),
        ({"port": 7801, "nodeSelector": {}}, "different ports"),
        ({"path": "/a/"}, "different paths"),
        ({"port": 7701, "path": "/a", "nodeSelector": {"disks": "sata"}}, ""),
    ],
)
def test_stores_that_would_collide_on_a_node_are_refused(release, second, complaint):
    first = {"name": "a", "path": "/a", "port": 7701, "nodeSelector": {"disks": "nvme"}}
    stores = [first, first | {"name": "b", "path": "/b", "port": 7702} | second]
    values = json.dumps(release.values | {"stores": stores})
    rendered = release.node.attempt("helm", "template", "deploy/helm", "--values=-", input=values)
    assert (rendered.returncode != 0) == bool(complaint)
    assert complaint in rendered.stderr


def test_the_prometheus_rules_are_the_shipped_alerts(release):
    words = ["template", "deploy/helm", "--values=-", "--set=prometheus.enabled=true"]
    rendered = yaml.safe_load_all(release.node.helm(*words, input=json.dumps(release.values)))
    [rules] = [each for each in rendered if each["kind"] == "PrometheusRule"]
    assert rules["spec"] == yaml.safe_load((ROOT / "deploy/monitoring/alerts.yml").read_text())
