"""stokefs run, by itself and as tasks that are told that they are Slurm's."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest
from harness import (
    MIB,
    PROGRAM,
    descendants,
    errno_of,
    is_gone,
    mount_table,
    need_root,
    stopped,
    wait_until,
)
from trees import noise

READ = ["sh", "-c", 'cat "$STOKEFS_MOUNT/set/file"']
HOLD = ["sh", "-c", 'echo "$STOKEFS_MOUNT"; read -r _; cat "$STOKEFS_MOUNT/set/file"']
SAVE_WHEN_TOLD = """
import os, signal, sys, time
signals = []
signal.signal(signal.SIGTERM, lambda *_: signals.append(1))
print(flush=True)
while not signals:
    time.sleep(0.01)
time.sleep(1)
data = open(os.environ["STOKEFS_MOUNT"] + "/set/file").read()
open(os.environ["STOKEFS_SCRATCH"] + "/saved", "w").write(f"{data} {len(signals)}")
"""


@pytest.fixture
def file(source):
    (source / "file").write_text("first")
    return source / "file"


@pytest.fixture
def alone(site):
    """With no cluster given."""
    del site.env["STOKEFS_CLUSTER"]
    return site


def leftovers(site):
    mounts = [point for point in mount_table() if point.is_relative_to(site.root)]
    return mounts + [path for path in site.root.glob("embedded/runs/*") if path.name != "locks"]


def as_task(site, rank, tasks=3, job=7, step=0):
    place = {"JOB_ID": job, "STEP_ID": step, "PROCID": rank, "STEP_NUM_TASKS": tasks}
    return site.env | {f"SLURM_{name}": str(value) for name, value in place.items()}


def test_with_no_cluster_a_temporary_one_comes_and_goes(alone, file):
    assert alone.run("run", "--stage", f"set={file.parent}", "--", *READ).stdout == "first"
    assert leftovers(alone) == []


def test_the_command_gets_its_arguments_and_input_and_gives_its_status(alone):
    words = ["", "--json", "--", "[a,b]", "ls", "a b", "{}"]
    script = "import sys; print(sys.argv[1:], input()); sys.exit(3)"
    running = alone.start("run", "--", sys.executable, "-c", script, *words, stdin=-1)
    running.stdin.write("typed\n")
    assert alone.finish(running, 3).stdout == f"{words} typed\n"
    alone.run("run", "--", "sh", "-c", "kill -USR1 $$", status=128 + signal.SIGUSR1)
    assert "no program" in alone.run("run", "--", "no-such-program", status=127).stderr
    alone.run("run", "--", "/etc/passwd", status=126)
    assert leftovers(alone) == []


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--stage", "set"], 2, "NAME=SOURCE"),
        (["--stage", "a b=/x"], 2, "name"),
        (["--stage", "set=/no/such"], 1, "/no/such"),
        (["--dataset", "set"], 1, "a temporary one has no dataset"),
        (["--scratch", "vol"], 1, "--drain-to"),
        (["--scratch", "vol", "--scratch-mount", "/x", "--drain-to", "/x/y"], 2, "hidden"),
        (["--pool", "/x"], 1, "Slurm"),
        (["--mount-option", "memory=1"], 2, "least allowed"),
        (["--mount-option", "foreground"], 2, "can be passed"),
        (["--stage-option", "unpack=yes"], 2, "no value"),
        (["--mount", "/proc/no"], 1, "cannot mount"),
    ],
)
def test_a_mistake_is_named_and_the_command_is_not_run(alone, words, status, message):
    ran = alone.run("run", *words, "--", "echo", "ran", status=status)
    assert (ran.stdout, message in ran.stderr, leftovers(alone)) == ("", True, []), ran.stderr


def test_several_tasks_need_a_cluster(alone):
    assert "several tasks" in alone.fails("run", "--", "true", env=as_task(alone, 0))
    script = as_task(alone, 0) | {"ENVIRONMENT": "BATCH", "SLURM_STEP_ID": "", "SLURM_NTASKS": "3"}
    alone.run("run", "--", "true", env=script)


def test_checkpoints_are_drained_and_a_later_run_finds_them(alone):
    words = ["run", "--scratch", "vol", "--drain-to", alone.root / "kept", "--", "sh", "-c"]
    alone.run(*words, 'echo one >"$STOKEFS_SCRATCH/log"; exit 4', status=4)
    alone.run(*words, 'echo two >>"$STOKEFS_SCRATCH/log"')
    assert (alone.root / "kept/log").read_text() == "one\ntwo\n"
    assert leftovers(alone) == []


@pytest.mark.parametrize(
    "outer", [[], ["run", "--drain-timeout", 1, "--", PROGRAM]], ids=["by itself", "within another"]
)
def test_what_cannot_be_drained_fails_the_run_and_is_kept(alone, outer):
    target = alone.root / "kept"
    words = ["--scratch", "vol", "--drain-to", target, "--drain-timeout", 1]
    script = f'rmdir {target}; touch {target}; echo saved >"$STOKEFS_SCRATCH/file"'
    said = alone.fails(*outer, "run", *words, "--", "sh", "-c", script)
    [kept] = leftovers(alone)
    assert f'stokefs up --dir "{kept}"' in said
    target.unlink()
    target.mkdir()
    alone.run("run", "--", "true")
    alone.run("up", "--dir", kept)
    try:
        alone.run("drain", "vol", "--cluster", kept / "cluster.toml")
    finally:
        alone.run("down", "--dir", kept)
    assert (target / "file").read_text() == "saved\n"


@pytest.mark.parametrize("to_whom", ["run", "its group", "every process"])
@pytest.mark.parametrize(
    "wrapper", [[], ["sh", "-c", '"$@"; :', "sh"]], ids=["bare", "in a script"]
)
def test_on_sigterm_the_command_saves_once_and_that_is_drained(alone, file, to_whom, wrapper):
    words = ["--stage", f"set={file.parent}", "--scratch", "vol", "--drain-to", alone.root / "kept"]
    command = [*wrapper, sys.executable, "-c", SAVE_WHEN_TOLD]
    running = alone.start("run", *words, "--", *command, process_group=0)
    running.stdout.readline()
    time.sleep(0.2)
    mounts = [alone.json("stats", point) for point in leftovers(alone) if point in mount_table()]
    daemons = [stats[key] for stats in mounts for key in ["worker_pid", "supervisor_pid"]]
    everyone = {running.pid, *descendants(running.pid), *daemons}
    # A stall between two of these kills must not look like a signal to run alone.
    run_last = sorted(everyone, key=lambda pid: pid == running.pid)
    for pid in {"run": [running.pid], "its group": [-running.pid]}.get(to_whom, run_last):
        os.kill(pid, signal.SIGTERM)
    alone.finish(running, 128 + signal.SIGTERM if wrapper else 0)
    assert (alone.root / "kept/saved").read_text() == "first 1"
    assert leftovers(alone) == []
    wait_until(lambda: all(map(is_gone, everyone)))


def test_a_run_that_is_killed_leaves_nothing_for_long(alone, file):
    running = alone.start("run", "--stage", f"set={file.parent}", "--", *HOLD, stdin=-1)
    running.stdout.readline()
    everyone = descendants(running.pid)
    running.kill()
    wait_until(lambda: all(map(is_gone, everyone)))
    alone.run("run", "--", "true")
    assert leftovers(alone) == []


def test_the_default_path_is_the_same_for_the_same_content_and_for_no_other(alone, file):
    stage = ["run", "--stage", f"set={file.parent}", "--"]

    def path():
        return alone.run(*stage, "sh", "-c", 'echo "$STOKEFS_MOUNT"').stdout

    first = path()
    holding = alone.start(*stage, *HOLD, stdin=-1)
    assert holding.stdout.readline() == first
    assert path() != first
    assert alone.finish(holding).stdout == "first"
    file.write_text("other")
    assert path() == path() != first
    assert leftovers(alone) == []


@pytest.mark.parametrize("is_named", [False, True])
def test_the_command_of_a_killed_run_cannot_save_into_the_bare_mount_point(cluster, is_named):
    need_root("ignore modes")
    save = 'mkdir -p "$STOKEFS_SCRATCH/checkpoint"'
    script = f'trap "" TERM; echo "$STOKEFS_SCRATCH"; read -r _; {save}; echo $?'
    words = ["run", "--scratch", "vol", "--drain-to", cluster.root / "kept"]
    words += ["--scratch-mount", cluster.root / "out"] if is_named else []
    running = cluster.start(*words, "--", "sh", "-c", script, stdin=-1)
    point = Path(running.stdout.readline().strip())
    everyone = descendants(running.pid)
    running.kill()
    wait_until(lambda: errno_of(os.listdir, point) == "ENOTCONN")
    cluster.run("run", "--scratch", "other", "--drain-to", cluster.root / "other", "--", "true")
    assert running.communicate()[0] == "1\n"
    wait_until(lambda: all(map(is_gone, everyone)))
    assert not [each for each in mount_table() if each.is_relative_to(cluster.root)]
    assert (os.listdir(point), point.stat().st_mode & 0o1200) == ([], 0o1000)
    assert cluster.run(*words, "--", "sh", "-c", script, stdin=-1).stdout.endswith("\n0\n")
    assert leftovers(cluster) == []
    assert not is_named or point.stat().st_mode & 0o1200 == 0o200


@pytest.mark.parametrize(("name", "launcher"), [("out", []), ("link", []), ("out", ["env", "-i"])])
def test_nor_into_a_later_run_s_volume_at_that_point(cluster, name, launcher):
    need_root("ignore modes")
    point, target = cluster.root / "out", cluster.root / "later"
    (cluster.root / "link").symlink_to(point)
    script = f'trap "" TERM; echo $$; read -r _; mkdir -p {point}/checkpoint; echo $?'
    words = ["run", "--scratch-mount", point, "--scratch", "vol", "--drain-to", cluster.root / "t"]
    running = cluster.start(*words, "--", *launcher, "sh", "-c", script, stdin=-1)
    command = running.stdout.readline().strip()
    running.kill()
    wait_until(lambda: errno_of(os.listdir, point) == "ENOTCONN")
    words = ["run", "--scratch-mount", cluster.root / name, "--scratch", "later"]
    words += ["--drain-to", target, "--", "touch", point / "own"]
    assert f'process {command} ("sh")' in cluster.fails(*words)
    assert errno_of(os.listdir, point) == "ENOTCONN"
    later = cluster.start(*words)
    assert running.communicate()[0] == "1\n"
    cluster.finish(later)
    assert (os.listdir(point), [each.name for each in target.glob("[!.]*")]) == ([], ["own"])


def test_nor_can_a_process_that_a_command_has_left_running(cluster):
    need_root("ignore modes")
    os.mkfifo(fifo := cluster.root / "fifo")
    save = f'read -r _ <{fifo}; mkdir -p "$STOKEFS_SCRATCH/checkpoint"; echo $? >{fifo}.status'
    words = ["run", "--scratch", "vol", "--drain-to", cluster.root / "kept", "--", "sh", "-c"]
    point = cluster.run(*words, f'({save}) >/dev/null 2>&1 & echo "$STOKEFS_SCRATCH"').stdout
    fifo.write_text("\n")
    wait_until(lambda: errno_of(os.listdir, point.strip()) is None)
    assert (os.listdir(point.strip()), fifo.with_suffix(".status").read_text()) == ([], "1\n")


def test_a_save_that_waits_for_the_service_fails_once_its_run_is_killed(cluster):
    words = ["run", "--scratch", "vol", "--drain-to", cluster.root / "kept", "--", "sh", "-c"]
    script = 'trap "" TERM; echo; read -r _; touch "$STOKEFS_SCRATCH/checkpoint"; echo $?'
    running = cluster.start(*words, script, stdin=-1)
    running.stdout.readline()
    everyone = descendants(running.pid)
    with stopped(cluster.meta):
        print(file=running.stdin, flush=True)
        time.sleep(0.5)
        running.kill()
        assert running.communicate(timeout=60)[0] == "1\n"
    wait_until(lambda: all(map(is_gone, everyone)))


def test_a_copy_of_the_mount_in_another_namespace_does_not_keep_its_processes(alone, file):
    need_root("make a mount namespace")
    running = alone.start("run", "--stage", f"set={file.parent}", "--", *HOLD, stdin=-1)
    worker = alone.worker(running.stdout.readline().strip())
    alone.spawn("unshare", "--mount", "sh", "-c", "echo; exec sleep inf").stdout.readline()
    alone.finish(running)
    wait_until(lambda: is_gone(worker))


def kill_a_run_that_has_saved(alone, target):
    script = f'rmdir {target}; touch {target}; echo saved >"$STOKEFS_SCRATCH/file"; echo; read x'
    words = ["run", "--scratch", "vol", "--drain-to", target, "--", "sh", "-c", script]
    running = alone.start(*words, stdin=-1)
    running.stdout.readline()
    everyone = descendants(running.pid)
    running.kill()
    wait_until(lambda: all(map(is_gone, everyone)))
    target.unlink()
    target.mkdir()


def test_a_killed_run_s_checkpoint_is_delivered_by_the_next(alone):
    target = alone.root / "kept"
    kill_a_run_that_has_saved(alone, target)
    words = ["run", "--scratch", "vol", "--drain-to"]
    assert "has left" in alone.run(*words, alone.root / "other", "--", "true").stderr
    resuming = [*words, target, "--", "sh", "-c", 'cat "$STOKEFS_SCRATCH/file"']
    for task in [alone.start(*resuming) for _ in range(2)]:
        assert alone.finish(task).stdout == "saved\n"
    assert leftovers(alone) == []


def test_a_killed_run_s_checkpoint_does_not_replace_a_newer_one(alone):
    target = alone.root / "kept"
    kill_a_run_that_has_saved(alone, target)
    words = ["run", "--scratch", "vol", "--drain-to", target, "--"]
    elsewhere = alone.env | {"STOKEFS_DIR": str(alone.root / "elsewhere")}
    alone.run(*words, "sh", "-c", 'echo newer >"$STOKEFS_SCRATCH/file"', env=elsewhere)
    refusal = alone.fails(*words, "true")
    assert "both changed" in refusal
    assert "To give it up" in refusal
    assert (target / "file").read_text() == "newer\n"


def test_a_synced_log_that_is_open_as_the_command_ends_is_delivered(alone):
    script = 'exec 3>>"$STOKEFS_SCRATCH/log"; echo line >&3; sync /dev/fd/3; sleep 2 >&- 2>&- &'
    alone.run("run", "--scratch", "vol", "--drain-to", alone.root / "to", "--", "sh", "-c", script)
    assert (alone.root / "to/log").read_text() == "line\n"


def test_a_killed_run_s_volume_is_named_with_commands_that_drain_it(alone):
    target = alone.root / "kept"
    kill_a_run_that_has_saved(alone, target)
    commands = alone.run("run", "--", "true").stderr.splitlines()[-1]
    alone.finish(alone.spawn("sh", "-c", f'stokefs() {{ {PROGRAM} "$@"; }}; {commands}'))
    assert (target / "file").read_text() == "saved\n"
    [kept] = leftovers(alone)  # It may have other volumes.
    shutil.rmtree(kept)
    assert alone.run("run", "--", "true").stderr == ""


def test_a_signal_ends_a_stage_and_the_command_is_not_run(site, source):
    site.start_cluster(store=["--max-bandwidth", "2M"])
    (source / "file").write_bytes(noise(40 * MIB))
    running = site.start("run", "--stage", f"set={source}", "--", "echo", "ran")
    wait_until(lambda: site.json("ls")["unfinished"])
    running.terminate()
    assert site.finish(running, 128 + signal.SIGTERM).stdout == ""


def test_what_the_command_leaves_running_does_not_keep_the_mounts(cluster, file):
    script = 'cd "$STOKEFS_MOUNT/set"; sleep 30 >/dev/null 2>&1 & echo $!'
    pid = cluster.run("run", "--stage", f"set={file.parent}", "--", "sh", "-c", script).stdout
    os.kill(int(pid), signal.SIGKILL)
    assert leftovers(cluster) == []


def test_tasks_stage_once_and_share_a_mount_until_the_last_has_left(cluster, file):
    words = ["run", "--stage", f"set={file.parent}", "--", *HOLD]
    tasks = [cluster.start(*words, env=as_task(cluster, rank), stdin=-1) for rank in range(3)]
    [point] = {task.stdout.readline() for task in tasks}
    said = []
    for task in tasks:
        assert point.strip() in map(str, mount_table())
        ended = cluster.finish(task)
        assert ended.stdout == "first"
        said += ended.stderr.splitlines()
    assert len(said) == 1, said
    assert leftovers(cluster) == []


@pytest.mark.parametrize("is_named", [False, True], ids=["its own point", "a named point"])
def test_a_task_that_ends_at_once_keeps_the_mount_for_one_that_is_late(cluster, file, is_named):
    cluster.stage(file.parent)
    look = ["sh", "-c", 'findmnt -no SOURCE "$STOKEFS_MOUNT"']
    words = ["run", *(["--mount", cluster.root / "named"] if is_named else []), "--", *look]
    early, late = (as_task(cluster, rank) | {"SLURM_GTIDS": "1,2"} for rank in [1, 2])
    first = cluster.start(*words, env=early)
    mount = first.stdout.readline()
    time.sleep(0.5)
    assert (mount.startswith("stokefs:"), cluster.run(*words, env=late).stdout) == (True, mount)
    cluster.finish(first)
    assert leftovers(cluster) == []


def test_a_task_that_never_comes_does_not_keep_the_others(cluster, file):
    words = ["run", "--stage", f"set={file.parent}", "--", *READ]
    places = [as_task(cluster, rank) | {"SLURM_GTIDS": "0,1,2"} for rank in range(2)]
    tasks = [cluster.start(*words, env=place) for place in places]
    assert [cluster.finish(task).stdout for task in tasks] == ["first"] * 2
    assert leftovers(cluster) == []


def test_an_interrupt_of_the_wait_for_other_tasks_does_not_end_the_drain(cluster):
    words = ["run", "--scratch", "vol", "--drain-to", cluster.root / "kept", "--", "sh", "-c"]
    place = as_task(cluster, 0) | {"SLURM_GTIDS": "0,1"}
    task = cluster.start(*words, 'echo saved >"$STOKEFS_SCRATCH/file"; echo $$', env=place)
    command = int(task.stdout.readline())
    wait_until(lambda: is_gone(command))
    time.sleep(0.5)
    task.send_signal(signal.SIGINT)
    cluster.finish(task)
    assert ((cluster.root / "kept/file").read_text(), leftovers(cluster)) == ("saved\n", [])


@pytest.mark.parametrize("how", ["--stage", "--dataset"])
def test_a_job_keeps_its_version_from_step_to_step(cluster, file, how):
    words = ["run", how, f"set={file.parent}" if how == "--stage" else "set", "--", *READ]
    cluster.stage(file.parent)
    assert cluster.run(*words, env=as_task(cluster, 0)).stdout == "first"
    file.write_text("second")
    cluster.stage(file.parent)
    cluster.meta.kill()
    cluster.meta.start()
    assert cluster.run(*words, env=as_task(cluster, 1, step=1)).stdout == "first"
    assert cluster.run(*words, env=as_task(cluster, 0, job=8)).stdout == "second"
    cluster.run("rm", "set@1", "--force")
    if how == "--dataset":
        assert "has been removed" in cluster.fails(*words, env=as_task(cluster, 0, step=2))
    else:
        assert cluster.run(*words, env=as_task(cluster, 0, step=2)).stdout == "second"


def test_other_sources_within_a_job_are_staged_too(cluster, file):
    (cluster.root / "other").mkdir()
    (cluster.root / "other/file").write_text("other")
    for step, folder in enumerate([file.parent, cluster.root / "other", file.parent]):
        words = ["run", "--stage", f"set={folder}", "--stage-option", "replace", "--", *READ]
        read = cluster.run(*words, env=as_task(cluster, 0, step=step)).stdout
        assert read == (folder / "file").read_text()


def test_a_stage_that_fails_fails_every_task_and_is_tried_again_by_the_next_step(cluster, file):
    words = ["run", "--stage", f"set={cluster.root}/late", "--", *READ]
    tasks = [cluster.start(*words, env=as_task(cluster, rank)) for rank in range(3)]
    said = "".join(cluster.finish(task, 1).stderr for task in tasks)
    assert [said.count(part) for part in ["not be staged", "task on", "No such"]] == [3, 2, 1], said
    file.parent.rename(cluster.root / "late")
    assert cluster.run(*words, env=as_task(cluster, 0, step=1)).stdout == "first"
