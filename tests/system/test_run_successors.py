"""Runs that an earlier run's command starts, at the same mount point."""

import os
import signal

import pytest
from harness import PROGRAM, errno_of, mount_table, need_root, wait_until


def test_a_job_that_a_command_has_submitted_can_use_the_same_point(cluster):
    words = ["run", "--scratch", "vol", "--drain-to", cluster.root / "kept"]
    words += ["--scratch-mount", cluster.root / "out", "--"]
    variables = cluster.run(*words, "env", "-0").stdout.rstrip("\0").split("\0")
    inherited = dict(each.split("=", 1) for each in variables)
    cluster.run(*words, "touch", cluster.root / "out/next", env=inherited)
    assert (cluster.root / "kept/next").exists()
    wait_until(lambda: cluster.root / "out" not in mount_table())


@pytest.mark.parametrize("launcher", ["", "env -u STOKEFS_RUN -u STOKEFS_SCRATCH"])
def test_a_chain_of_commands_that_each_start_the_next_can_use_one_point(cluster, launcher):
    kept, script = cluster.root / "kept", cluster.root / "script"
    run = f"{PROGRAM} run --scratch vol --drain-to {kept} --scratch-mount {cluster.root}/out"
    script.write_text(f"""
touch "$STOKEFS_SCRATCH/$1"
[ "$1" = 3 ] && exit
({launcher} {run} -- sh "$0" $(($1 + 1)) | cat) &
""")
    first = cluster.spawn("sh", "-c", f"{run} -- sh {script} 1; true")
    errors = cluster.finish(first).stderr  # The pipe stays open until the last has ended.
    assert sorted(each.name for each in kept.glob("[!.]*")) == ["1", "2", "3"], errors
    wait_until(lambda: cluster.root / "out" not in mount_table())


def test_the_next_of_a_chain_is_refused_the_point_while_its_sibling_goes_on(cluster):
    kept, script = cluster.root / "kept", cluster.root / "script"
    run = f"{PROGRAM} run --scratch vol --drain-to {kept} --scratch-mount {cluster.root}/out"
    script.write_text(f"""
sleep 100 >/dev/null 2>&1 &
echo $!
(while kill -0 $PPID 2>/dev/null; do sleep 0.1; done; {run} -- true | cat) &
""")
    chain = cluster.spawn("sh", "-c", f"{run} -- sh {script}; true")
    sibling = int(chain.stdout.readline())
    try:
        assert f'process {sibling} ("sleep")' in cluster.finish(chain).stderr
    finally:
        os.kill(sibling, signal.SIGKILL)


def test_a_job_is_refused_the_point_while_the_command_that_submitted_it_goes_on(cluster):
    words = ["run", "--scratch", "vol", "--drain-to", cluster.root / "kept"]
    words += ["--scratch-mount", cluster.root / "out", "--"]
    variables = cluster.run(*words, "env", "-0").stdout.rstrip("\0").split("\0")
    inherited = dict(each.split("=", 1) for each in variables)
    left = cluster.spawn("sleep", "100", env=inherited, start_new_session=True)
    assert f'process {left.pid} ("sleep")' in cluster.fails(*words, "true", env=inherited)


@pytest.mark.parametrize("has_volume", [True, False])
def test_the_command_of_a_run_within_a_killed_one_still_counts(cluster, source, has_volume):
    need_root("ignore modes")
    outer = ["run", "--scratch", "vol", "--drain-to", cluster.root / "kept"]
    outer += ["--scratch-mount", cluster.root / "out", "--"]
    (source / "file").touch()
    volume = ["--scratch", "inner", "--drain-to", cluster.root / "also"] if has_volume else []
    inner = [PROGRAM, "run", "--stage", f"set={source}", *volume, "--", "env", "-i"]
    script = 'trap "" TERM; echo $$; read -r _'
    running = cluster.start(*outer, *inner, "sh", "-c", script, stdin=-1)
    command = running.stdout.readline().strip()
    running.kill()
    wait_until(lambda: errno_of(os.listdir, cluster.root / "out") == "ENOTCONN")
    assert f'process {command} ("sh")' in cluster.fails(*outer, "true")
    running.communicate()


def test_a_run_that_ends_slowly_leaves_the_next_one_s_mount_alone(cluster):
    need_root("make a mount namespace")
    point, kept = cluster.root / "out", cluster.root / "kept"
    words = ["--scratch-mount", point, "--", "sh", "-c", f"echo; read -r name; touch {point}/$name"]
    first = cluster.start(
        "run", "--scratch", "a", "--drain-to", cluster.root / "a", *words, stdin=-1
    )
    first.stdout.readline()
    cluster.spawn("unshare", "--mount", "sh", "-c", "echo; exec sleep 100").stdout.readline()
    print("one", file=first.stdin, flush=True)
    wait_until(lambda: point not in mount_table())
    second = cluster.start("run", "--scratch", "b", "--drain-to", kept, *words, stdin=-1)
    second.stdout.readline()
    cluster.finish(first)
    print("two", file=second.stdin, flush=True)
    cluster.finish(second)
    assert ([each.name for each in kept.glob("[!.]*")], os.listdir(point)) == (["two"], [])
