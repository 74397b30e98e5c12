"""What the package and cmake --install give, used from outside the checkout and without root."""

import re
import shlex
import socket

import pytest
from harness import BUILD, need_root

USER = 54321
JOB = 'cat "$STOKEFS_MOUNT/set/file" | tee "$STOKEFS_SCRATCH/copy"'


@pytest.fixture
def prefix(site):
    site.finish(site.spawn("cmake", "--install", BUILD, "--prefix", site.root / "a prefix"))
    return site.root / "a prefix"


def in_own_machine(site, script):
    """Its mounts and processes, and its changes to /usr, /etc and /var/lib, all end with it."""
    need_root("make a mount namespace")
    overlays = "mkdir layers; mount -t tmpfs none layers; for top in usr etc var/lib; do"
    overlays += " mkdir -p layers/$top/upper layers/$top/work; mount -t overlay none /$top"
    overlays += " -o lowerdir=/$top,upperdir=layers/$top/upper,workdir=layers/$top/work; done;"
    overlays += " mknod -m 666 layers/fuse c 10 229; mount --bind layers/fuse /dev/fuse;"
    overlays += f" echo user:x:{USER}:{USER}::/:/bin/sh >>/etc/passwd;"
    words = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc", "bash", "-ec"]
    return site.finish(site.spawn(*words, overlays + script, cwd=site.root)).stdout


def main_job(source, program, *options):
    (source / "file").write_text("content\n")
    as_user = f"setpriv --reuid={USER} --regid={USER} --clear-groups env -i PATH=/usr/bin:/bin"
    words = [
        program,
        "run",
        *options,
        "--stage",
        f"set={source}",
        "--scratch",
        "out",
        "--drain-to",
        "kept",
    ]
    job = shlex.join([*map(str, words), "--", "sh", "-c", JOB])
    return (
        f"install -d -o {USER} home; cd home; {as_user} STOKEFS_DIR=$PWD/own {job}; cat kept/copy;"
    )


@pytest.mark.slow
def test_the_package_installs_runs_a_job_and_serves_fstab(cluster, source):
    cluster.finish(
        cluster.spawn("cpack", "--config", BUILD / "CPackConfig.cmake", cwd=cluster.root)
    )
    [package] = cluster.root.glob("stokefs_*.deb")
    needs = cluster.finish(cluster.spawn("dpkg-deb", "--field", package, "Depends")).stdout
    assert {"fuse3", "libssl3", "liburing2"} <= set(re.findall(r"[\w.+-]+", needs))
    script = f"dpkg --install {package} >/dev/null; ({main_job(source, 'stokefs', '--intercept')});"
    script += f"stokefs stage {source} set; mkdir data; echo {cluster.cluster_file} $PWD/data"
    script += " stokefs ro,allow_other,_netdev,nofail,dataset=set,memory=64M 0 0 >/etc/fstab;"
    script += "mount -a; mount -a; cat data/set/file; umount data;"
    script += f"mount -t stokefs {cluster.cluster_file} data -o typo 2>&1 || true;"
    script += "dpkg --purge stokefs >/dev/null; test ! -e /usr/bin/stokefs"
    *printed, refusal = in_own_machine(cluster, script).splitlines()
    assert printed == ["content", "content", "set@1", "content"]
    assert 'no option "typo"' in refusal


def test_any_prefix_runs_a_job_and_its_units_name_it(site, source, prefix):
    assert in_own_machine(site, main_job(source, prefix / "bin/stokefs")) == "content\n" * 2
    units = list((prefix / "lib/systemd/system").iterdir())
    assert [f'ExecStart="{prefix}/bin/stokefs"' in unit.read_text() for unit in units] == [True] * 3


@pytest.mark.parametrize("is_abstract", [False, True])
def test_daemons_tell_the_service_manager_once_they_have_started(site, is_abstract):
    name = str(site.root / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" * is_abstract + name)
        manager.settimeout(30)
        site.env["NOTIFY_SOCKET"] = "@" * is_abstract + name
        site.start_cluster(stores=0)
        assert (manager.recv(100), site.cluster_file.exists()) == (b"READY=1", True)
        site.add_store()
        assert manager.recv(100) == b"READY=1"


def test_every_command_has_a_man_page_with_its_options(site, prefix):
    commands = re.findall(r"^  (\w+)  ", site.run("--help").stdout, re.M)
    commands = [*(each for each in commands if each != "scratch"), "scratch create"]
    assert len(commands) > 25
    for command in commands:
        page = prefix / f"share/man/man1/stokefs-{command.replace(' ', '-')}.1"
        shown = site.finish(site.spawn("man", "--warnings", "-E", "ascii", "-l", page))
        options = re.findall(r"^  (--[\w-]+)", site.run(*command.split(), "--help").stdout, re.M)
        assert (shown.stderr, [each for each in options if each not in shown.stdout]) == ("", [])


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("sta", ["stage", "stats", "status"]),
        ("scratch c", ["create"]),
        ("--cluster file scratch create --qu", ["--quota"]),
        ("mount --cache", ["--cache-dir", "--cache-size"]),
        ("stage /et", []),
        ("run -- ls --al", []),
    ],
)
def test_the_shell_completes_commands_and_options(site, prefix, line, offered):
    script = f'. "{prefix}/share/bash-completion/completions/stokefs"; COMP_WORDS=(stokefs {line});'
    script += "COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _stokefs; echo ${COMPREPLY[@]}"
    assert site.finish(site.spawn("bash", "-c", script)).stdout.split() == offered
