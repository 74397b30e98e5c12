"""Jobs on a real Slurm, as a user who is not root. Run them with tests/run slurm."""

import os
import re
import shutil
import time

import pytest
from harness import MIB, Daemon, wait_until
from hosts import ROUTER
from slurm import USER, Slurm
from trees import contents_of, noise

LOOK = 'echo seen $(hostname) $(cat "$STOKEFS_MOUNT"/*/file) $(findmnt -no SOURCE "$STOKEFS_MOUNT")'

# Until it has a checkpoint, it waits to be pre-empted, and only then saves one.
TRAIN = """
import os, signal, time
rank, out = os.environ["SLURM_PROCID"], os.environ["STOKEFS_SCRATCH"]
[name] = os.listdir(os.environ["STOKEFS_MOUNT"])
data = os.path.join(os.environ["STOKEFS_MOUNT"], name, "big")
if os.path.exists(f"{out}/{rank}.done"):
    same = open(f"{out}/{rank}", "rb").read() == open(data, "rb").read()
    os.write(1, f"resumed {same}\\n".encode())
    raise SystemExit
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.write(1, b"training\\n")
signal.sigwait([signal.SIGTERM])
time.sleep(3)
with open(f"{out}/{rank}", "wb") as file:
    file.write(open(data, "rb").read())
open(f"{out}/{rank}.done", "w").close()
raise SystemExit(1)
"""


@pytest.fixture
def slurm(request, site, source):
    (source / "file").write_text("first")
    (source / "big").write_bytes(noise(20 * MIB))
    started = Slurm(site, getattr(request, "param", "linuxproc"))
    yield started
    started.stop()
    for output in started.home.glob("*.out"):
        print(f"{output.name}:\n{output.read_text()[-3000:]}")


@pytest.fixture
def standing(site, slurm):
    """A pool, and the user's grant for it."""
    site.meta = Daemon(site, "meta", "meta", "--listen", f"{ROUTER}:0")
    site.add_store("8G", "--listen", f"{ROUTER}:0")
    held = site.root / f"grants/{USER}.toml"
    site.run("grant", "--write", "source", "kept", "--output", held)
    os.chown(held, USER, USER)
    slurm.env["STOKEFS_CLUSTER"] = str(held)
    return slurm


def assert_each_node_has_one_mount(output, content="first"):
    seen = re.findall(r"seen (\w+) (\w+) (\S+)", output)
    assert [each[:2] for each in sorted(seen)] == [("host2", content)] * 2 + [
        ("host3", content)
    ] * 2
    assert len(set(seen)) == 2


def test_tasks_stage_once_and_each_node_mounts_once(site, standing, source):
    job = standing.submit(
        "standing-pool.sbatch", source, standing.home / "kept", "sh", "-c", LOOK + "; sleep 2"
    )
    output = standing.finish(job)
    assert_each_node_has_one_mount(output)
    assert (output.count("staged"), output.count("nothing has changed")) == (1, 0)
    assert (site.labels(), standing.leftovers()) == (["source@1"], [])


def test_a_task_that_starts_late_finds_the_mount_of_one_that_is_done(standing, source):
    done = f"{standing.home}/done.$SLURMD_NODENAME"
    task = (
        f"until [ $SLURM_LOCALID = 0 -o -e {done} ]; do sleep 0.1; done; sleep $SLURM_LOCALID; "
        f'exec stokefs run --stage source={source} -- sh -c "$LOOK; touch {done}"'
    )
    script = f"export LOOK='{LOOK}'\nsrun sh -c '{task}'\n"
    assert_each_node_has_one_mount(standing.finish(standing.submit(script, options=["-N2", "-n4"])))
    assert standing.leftovers() == []


def test_around_srun_it_mounts_on_every_node(standing, source):
    script = f"stokefs run --stage source={source} -- srun sh -c '{LOOK}'\n"
    assert_each_node_has_one_mount(standing.finish(standing.submit(script, options=["-N2", "-n4"])))
    assert standing.leftovers() == []


def test_the_mounts_of_a_job_s_nodes_are_each_other_s_peers(standing, source):
    task = (
        'cmp "$STOKEFS_MOUNT/source/big" "$0" && '
        'until stokefs stats "$STOKEFS_MOUNT" | grep -E "^peers +1$"; do sleep 0.1; done; sleep 2'
    )
    script = f"stokefs run --stage source={source} -- srun sh -c '{task}' {source}/big\n"
    output = standing.finish(standing.submit(script, options=["-N2", "-n2"]))
    assert len(re.findall(r"peers +1", output)) == 2


@pytest.mark.parametrize("order", ["srun {run} {task}", "{run} srun {task}"])
def test_the_nodes_load_on_demand_and_share_what_they_write_beside_it(standing, source, order):
    task = (
        'cd "$STOKEFS_MOUNT/source" && cmp big "$0/big" && echo $SLURM_PROCID >by$SLURM_PROCID && '
        "until [ -s by0 -a -s by3 ]; do sleep 0.1; done; echo seen $(cat file by0 by3); sleep 2"
    )
    run = f"stokefs run --stage source={source} --stage-option on-demand --writable --"
    script = order.format(run=run, task=f"sh -c '{task}' {source}") + "\n"
    output = standing.finish(standing.submit(script, options=["-N2", "-n4"]))
    assert output.count("seen first0 3") == 4
    assert (sorted(os.listdir(source)), standing.leftovers()) == (["big", "file"], [])
    wait_until(lambda: not standing.site.json("scratch", "ls")["volumes"])


def test_a_pool_has_a_store_on_each_node_and_goes_with_the_job(slurm, source):
    inner = f'stokefs status; srun stokefs run --stage set={source} -- sh -c "$LOOK"; exit 5'
    script = (
        f"export LOOK='{LOOK}'\nstokefs run --pool {slurm.ssd} -- sh -c '{inner}'\necho status $?\n"
    )
    output = slurm.finish(slurm.submit(script, options=["-N2", "-n4"]))
    assert_each_node_has_one_mount(output)
    assert sorted(re.findall(r"(host\d) +up", output)) == ["host2", "host3"]
    assert ("status 5" in output, slurm.leftovers()) == (True, [])


def test_what_cannot_work_is_refused_with_its_cause(slurm):
    script = "srun stokefs run -- true\nstokefs run -- srun true\n"
    script += "stokefs run --scratch out --drain-to kept -- ./script-with-srun\n"
    script += f"srun -N1 -n1 -w host3 touch {slurm.ssd}/blocked\n"
    script += f"stokefs run --pool {slurm.ssd}/blocked -- echo ran\n"
    output = slurm.finish(slurm.submit(script, options=["-N2", "-n2"]), "FAILED")
    assert output.count("several tasks") == 4
    assert "on host3: " in output
    assert "ran\n" not in output
    assert not list(slurm.root.glob("nodes/host2/blocked/*"))


@pytest.mark.parametrize(
    ("pool", "partition"), [("own", "low"), ("own", "patient"), ("standing", "low")]
)
def test_a_pre_empted_job_saves_drains_and_resumes(request, slurm, source, pool, partition):
    kept = slurm.home / "kept"
    if pool == "standing":
        request.getfixturevalue("standing")
    words = ["standing-pool.sbatch"] if pool == "standing" else ["job-pool.sbatch", slurm.ssd]
    job = slurm.submit(
        *words, source, kept, "/usr/bin/python3", "-c", TRAIN, options=["-p", partition]
    )
    wait_until(lambda: slurm.output(job).count("training") == 4, 60)
    slurm.finish(slurm.submit("true\n", options=["-p", "high", "-N2", "--exclusive"]))
    assert [(kept / str(rank)).read_bytes() == noise(20 * MIB) for rank in range(4)] == [True] * 4
    assert slurm.leftovers() == []
    if partition == "patient":  # Slurm does not requeue a job that ends within its grace time.
        slurm.ask("scontrol", "requeue", job)
    wait_until(lambda: slurm.state(job) == "PENDING")
    slurm.ask("scontrol", "update", f"JobId={job}", "StartTime=now")
    assert slurm.finish(job).count("resumed True") == 4


SAVE_ONCE = """
import os, signal, time
signals = []
signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
os.write(1, b"training\\n")
while not signals:
    time.sleep(0.05)
time.sleep(2)
open(f"{os.environ['STOKEFS_SCRATCH']}/{os.environ['SLURM_PROCID']}", "w").write(str(len(signals)))
"""
RUN = 'stokefs run --scratch kept --drain-to kept -- /usr/bin/python3 -c "$SAVE"'


@pytest.mark.parametrize(
    ("slurm", "partition", "line", "tasks"),
    [
        ("cgroup", "low", f"trap : TERM; {RUN}", 1),
        ("cgroup", "low", f"exec {RUN}", 1),
        ("cgroup", "patient", RUN, 1),
        ("cgroup", "low", f"trap : TERM; srun sh -c 'trap : TERM; {RUN}; exit'", 2),
        ("linuxproc", "low", f"trap : TERM; {RUN}", 1),
    ],
    ids=["trap", "exec", "grace", "wrapped task", "linuxproc"],
    indirect=["slurm"],
)
def test_the_command_hears_of_pre_emption_once_however_it_was_started(
    slurm, standing, partition, line, tasks
):
    slurm.env["SAVE"] = SAVE_ONCE
    job = standing.submit(f"{line}\nexit\n", options=["-p", partition, "-N1", f"-n{tasks}"])
    wait_until(lambda: slurm.output(job).count("training") == tasks, 60)
    steps = ["squeue", "-h", "--steps", "-o", "%j"]
    wait_until(lambda: "stokefs" in slurm.ask(*steps).split(), 60)
    slurm.finish(slurm.submit("true\n", options=["-p", "high", "-N2", "--exclusive"]))
    assert contents_of(slurm.home / "kept") == {str(rank): b"1" for rank in range(tasks)}
    # Slurm requeues only a job that has outlasted its grace time.
    assert partition != "patient" or slurm.state(job) != "PENDING"


@pytest.mark.parametrize(
    ("slurm", "command", "is_pre_empted"),
    [
        ("linuxproc", 'env A=1 srun /usr/bin/python3 -c "$SAVE"', False),
        ("linuxproc", "sh -c 'srun /usr/bin/python3 -c \"$SAVE\"; exit'", False),
        ("linuxproc", "sh -c '(srun /usr/bin/python3 -c \"$SAVE\"; sleep 99); exit'", False),
        ("cgroup", "sh -c 'srun /usr/bin/python3 -c \"$SAVE\"; exit'", True),
        ("cgroup", 'srun /usr/bin/python3 -c "$SAVE"', True),
    ],
    ids=["env", "script", "script in a script", "pre-empted script", "pre-empted srun"],
    indirect=["slurm"],
)
def test_an_srun_s_tasks_get_to_save_whoever_started_it(slurm, standing, command, is_pre_empted):
    slurm.env["SAVE"] = SAVE_ONCE
    script = f"exec stokefs run --scratch kept --drain-to kept -- {command}\n"
    job = standing.submit(script, options=["-N2", "-n2"])
    wait_until(lambda: slurm.output(job).count("training") == 2, 60)
    if is_pre_empted:
        slurm.finish(slurm.submit("true\n", options=["-p", "high", "-N2", "--exclusive"]))
    else:
        slurm.run("scancel", "--batch", "--signal=TERM", job)
        wait_until(lambda: not slurm.ask("squeue", "-h"), 60)
    assert sorted(contents_of(slurm.home / "kept")) == ["0", "1"]
    requests = (slurm.root / "slurmctld.log").read_text().count("REQUEST_KILL_JOB")
    assert requests == (0 if is_pre_empted else 2)  # The test's own, and one for the tasks.


def test_every_component_of_a_heterogeneous_job_has_the_volume(slurm):
    task = "hostname >$STOKEFS_SCRATCH/$(hostname)"
    script = "#SBATCH -w host2\n#SBATCH hetjob\n#SBATCH -w host3\n"
    script += f"stokefs run --pool {slurm.ssd} --scratch kept --drain-to kept -- "
    script += f"srun --het-group=0,1 sh -c '{task}'\n"
    slurm.submit(script)
    wait_until(lambda: not slurm.ask("squeue", "-h"), 120)
    assert contents_of(slurm.home / "kept") == {"host2": b"host2\n", "host3": b"host3\n"}
    assert slurm.leftovers() == []


def test_a_job_that_a_command_submits_can_use_the_same_point(standing):
    run = f"stokefs run --scratch kept --drain-to kept --scratch-mount {standing.home}/point --"
    following = standing.home / "following"
    task = "touch $STOKEFS_SCRATCH/$SLURM_PROCID"
    following.write_text(f"#!/bin/sh\nsrun {run} sh -c '{task}'\n")
    script = f"{run} sbatch -w host2 -n2 -d afterok:$SLURM_JOB_ID -o next.out {following}\n"
    output = standing.finish(standing.submit(script, options=["-w", "host2", "-n1"]))
    standing.finish(re.search(r"Submitted batch job (\d+)", output)[1])
    assert sorted(contents_of(standing.home / "kept")) == ["0", "1"]


def test_so_can_a_successor_in_the_same_job(standing):
    run = f"stokefs run --scratch kept --drain-to kept --scratch-mount {standing.home}/point --"
    command = f"({run} srun touch point/saved; touch ended) &"
    script = f"{run} sh -c '{command}'\nuntil [ -e ended ]; do sleep 0.1; done\n"
    standing.finish(standing.submit(script, options=["-N2", "-n2"]))
    assert contents_of(standing.home / "kept") == {"saved": b""}


def test_a_later_run_of_one_job_is_refused_the_point_while_an_earlier_one_s_process_lives(standing):
    run = f"stokefs run --scratch kept --drain-to kept --scratch-mount {standing.home}/point --"
    command = f"sleep 100 & ({run} true; touch ended) &"
    script = f"{run} sh -c '{command}'\nuntil [ -e ended ]; do sleep 0.1; done\n"
    output = standing.finish(standing.submit(script, options=["-w", "host2", "-n1"]))
    assert re.search(r'an earlier run has left process \d+ \("sleep"\)', output)


def test_a_node_s_stable_path_is_not_taken_from_another_job(standing, source):
    stage = f"stokefs run --stage source={source} --"
    show = "sh -c 'echo path $STOKEFS_MOUNT $(cat $STOKEFS_MOUNT/*/file); sleep ${0:-0}'"

    def paths():
        job = standing.submit(f"{stage} srun {show} 0\n", options=["-N2", "-n2"])
        return re.findall(r"path (\S+) first", standing.finish(job))

    [stable, same] = paths()
    holder = standing.submit(f"exec {stage} {show} 100\n", options=["-w", "host3"])
    wait_until(lambda: "path" in standing.output(holder), 60)
    [own, other_own] = paths()
    assert stable == same != own == other_own
    assert stable in standing.output(holder)


def test_a_warning_to_the_script_alone_reaches_the_tasks(slurm, source):
    kept = slurm.home / "kept"
    job = slurm.submit("job-pool.sbatch", slurm.ssd, source, kept, "/usr/bin/python3", "-c", TRAIN)
    wait_until(lambda: slurm.output(job).count("training") == 4, 60)
    slurm.run("scancel", "--batch", "--signal=TERM", job)
    slurm.finish(job, "FAILED")
    assert (len(list(kept.glob("*.done"))), slurm.leftovers()) == (4, [])


def test_a_warning_to_one_element_of_an_array_reaches_no_other(standing, source):
    task = 'trap "echo warned $SLURM_ARRAY_TASK_ID; exit" TERM; echo waiting; sleep 15 & wait'
    script = f"exec stokefs run --stage source={source} -- srun sh -c '{task}'\n"
    array = standing.submit(script, options=["--array=0-1", "-n1"])

    def output():
        return "".join(path.read_text() for path in standing.home.glob("*.out"))

    wait_until(lambda: output().count("waiting") == 2, 60)
    standing.run("scancel", "--batch", "--signal=TERM", f"{array}_1")  # It has the array's number.
    wait_until(lambda: not standing.ask("squeue", "-h"), 60)
    assert re.findall(r"warned \d", output()) == ["warned 1"]


def test_settings_for_the_user_s_steps_do_not_reach_the_one_that_mounts(standing, source):
    script = "export SLURM_EXACT=1 SRUN_CPUS_PER_TASK=3 SLURM_EXCLUSIVE=1 SLURM_GRES=gpu:8\n"
    own = "env -u SLURM_EXCLUSIVE -u SLURM_GRES srun -c1"
    script += f"stokefs run --stage source={source} --scratch kept --drain-to kept -- "
    script += f"{own} sh -c '{LOOK}'\n"
    assert_each_node_has_one_mount(standing.finish(standing.submit(script, options=["-N2", "-n4"])))


def test_a_job_that_outlives_a_node_keeps_its_mounts_on_the_others(standing, source):
    task = "echo waiting; until [ -e go ]; do sleep 0.1; done; "
    task += "cat $STOKEFS_MOUNT/source/file >$STOKEFS_SCRATCH/$(hostname)"
    script = f"stokefs run --stage source={source} --scratch kept --drain-to kept -- "
    script += f"srun --no-kill --kill-on-bad-exit=0 sh -c '{task}'\n"
    job = standing.submit(script, options=["-N2", "-n2", "--no-kill"])
    wait_until(lambda: standing.output(job).count("waiting") == 2, 60)
    standing.fail_node("host3")
    time.sleep(5)  # Slurm would have killed the step that mounts by now.
    (standing.home / "go").touch()
    wait_until(lambda: not standing.ask("squeue", "-h"), 120)
    assert contents_of(standing.home / "kept") == {"host2": b"first"}
    assert re.findall(r"on (\w+) does not answer", standing.output(job)) == ["host3"]


def test_from_salloc_s_shell_a_script_s_tasks_write_to_the_volume(standing):
    script = "echo here >$STOKEFS_SCRATCH/here; srun sh -c 'hostname >$STOKEFS_SCRATCH/there'"
    words = ["stokefs", "run", "--scratch", "kept", "--drain-to", "kept", "--", "sh", "-c", script]
    standing.run("salloc", "-N1", "-w", "host3", *words)
    kept = contents_of(standing.home / "kept")
    assert (kept, standing.leftovers()) == ({"here": b"here\n", "there": b"host3\n"}, [])


def test_directives_stage_before_the_job_and_drain_after_it_as_its_owner(site, standing, source):
    odd = standing.home / 'it\'s $(touch owned) `touch owned`; "a" --folder'
    shutil.copytree(source, odd)
    del standing.env["STOKEFS_CLUSTER"]
    script = f"#BB_LUA stage source {odd}\n#BB_LUA scratch kept {odd} %j\n"
    script += (
        "stokefs mount out --scratch kept; echo $STOKEFS_DATASETS >out/saved; stokefs umount out\n"
    )
    job = standing.submit(script)
    standing.finish(job)
    saved = odd.with_name(f"{odd.name} {job}") / "saved"
    wait_until(saved.exists)
    assert (saved.read_text(), saved.stat().st_uid) == ("source@1\n", USER)
    assert not list(site.root.rglob("owned"))


def test_a_directive_gets_no_more_than_its_owner_has(site, standing, source):
    for line in ["stage source relative", "stage --replace /x", "run x /y", "stage source"]:
        (site.root / "bad").write_text(f"#!/bin/sh\n#BB_LUA {line}\ntrue\n")
        assert line in standing.run("sbatch", site.root / "bad", status=1).stderr
    source.chmod(0o700)
    job = standing.submit(f"#BB_LUA stage source {source}\necho ran\n")
    wait_until(
        lambda: "denied" in standing.ask("scontrol", "show", "job", job).replace("_", " "), 60
    )
    assert (site.labels(), standing.output(job)) == ([], "")
