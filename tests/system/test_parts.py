"""Several processes stage one dataset together."""

import json
import signal

import pytest
from archives import hard_link, member, tar_of
from harness import KIB, MIB, wait_until
from trees import contents_of, describe, make_awkward_tree, make_files, noise


def start_part(site, part, *words, **options):
    return site.start("stage", *words, "set", "--json", "--part", part, **options)


def reports_of(site, parts):
    """They must agree on all but what each sent."""
    reports = [json.loads(site.finish(part).stdout) for part in parts]
    sent = [report.pop("bytes_sent") for report in reports]
    assert all(report == reports[0] for report in reports)
    return reports[0], sent


def together(site, *words, numbers=(0, 1, 2)):
    parts = [start_part(site, f"{number}/{len(numbers)}", *words) for number in numbers]
    return reports_of(site, parts)


def wait_for_parts(site, count):
    wait_until(lambda: sum(each["running"] for each in site.json("ls")["unfinished"]) == count)


@pytest.mark.parametrize("numbers", [(0, 1, 2), (1, 2, 3)])
def test_parts_share_the_work_and_report_one_version(cluster, source, numbers):
    make_awkward_tree(source)
    make_files(source / "many", 1000, 10 * KIB)
    report, sent = together(cluster, source, numbers=numbers)
    alone = cluster.staged(source, "alone")
    assert (report["version"], report["digest"]) == (1, alone["digest"])
    assert sum(sent) == alone["bytes_sent"]
    assert min(sent) > sum(sent) / 10
    assert describe(cluster.mount() / "set") == describe(source)
    assert cluster.json("ls")["unfinished"] == []

    for options in [[], ["--checksum"]]:
        report, sent = together(cluster, source, *options, numbers=numbers)
        assert (report["version"], report["unchanged"], sum(sent)) == (1, True, 0)
    (source / "many/001/000999").write_text("changed")
    report, sent = together(cluster, source, numbers=numbers)
    assert (report["version"], sum(sent)) == (2, 7)


def test_parts_take_their_numbers_from_slurm(cluster, source):
    make_files(source, 100, KIB)
    tasks = [cluster.env | {"SLURM_PROCID": str(rank), "SLURM_NTASKS": "2"} for rank in range(2)]
    _, sent = reports_of(cluster, [start_part(cluster, "auto", source, env=env) for env in tasks])
    assert min(sent) > 0
    script = tasks[0] | {"ENVIRONMENT": "BATCH"}
    assert cluster.staged(source, "alone", "--part", "auto", env=script)["bytes_sent"] == 100 * KIB


def test_parts_share_out_archives(cluster, source):
    expected = {"plain": b"plain"}
    (source / "plain").write_bytes(b"plain")
    for number in range(5):
        members = [member(f"{number}/a", noise(5 * MIB, number)), member("LICENSE", b"same")]
        (source / f"{number}.tar").write_bytes(
            tar_of([*members, hard_link(f"{number}/b", f"{number}/a")])
        )
        expected |= {f"{number}/{name}": noise(5 * MIB, number) for name in "ab"}
    words = ["--unpack", *sorted(source.iterdir())]
    _, sent = together(cluster, *words)
    assert min(sent) >= 5 * MIB
    for archive in source.glob("*.tar"):
        archive.touch()
    report, sent = together(cluster, *words)
    assert (report["version"], sum(sent)) == (1, 0)
    assert contents_of(cluster.mount() / "set") == expected | {"LICENSE": b"same"}


def test_a_missing_part_is_named_and_the_others_work_is_kept(cluster, source):
    make_files(source, 90, KIB)
    parts = [start_part(cluster, f"{number}/3", source, "--timeout", 2) for number in (0, 2)]
    for part in parts:
        assert "1/3" in cluster.finish(part, 1).stderr
    assert cluster.labels() == []
    assert together(cluster, source)[1] == [0, 30 * KIB, 0]


def test_parts_of_different_attempts_do_not_combine_unchecked(cluster, source):
    names = list(make_files(source, 100, KIB))
    early = start_part(cluster, "1/2", source, "--timeout", 6)
    wait_until(cluster.stores[0].blobs)
    (source / names[-1]).write_bytes(noise(KIB, "changed"))
    late = start_part(cluster, "0/2", source, "--timeout", 6)
    for part in [early, late]:
        assert "same files" in cluster.finish(part, 1).stderr
    assert cluster.labels() == []
    assert together(cluster, source, numbers=(0, 1))[1] == [0, KIB]
    assert describe(cluster.mount() / "set") == describe(source)


def test_one_part_s_failure_is_every_part_s(cluster, source):
    (source / "good.tar").write_bytes(tar_of({"a": noise(MIB)}))
    (source / "cut.tar").write_bytes(tar_of({"b": noise(KIB)})[:1000])
    first = start_part(cluster, "0/2", "--unpack-nested", source)
    wait_for_parts(cluster, 1)
    second = start_part(cluster, "1/2", "--unpack-nested", source)
    for part in [first, second]:
        assert "cut.tar" in cluster.finish(part, 1).stderr
    assert cluster.labels() == []
    cluster.wait_until_empty()


def test_parts_outlast_a_restart_of_the_service_and_of_one_of_them(cluster, source):
    make_files(source, 90, KIB)
    parts = [start_part(cluster, f"{number}/3", source) for number in (0, 1)]
    wait_until(lambda: len(cluster.stores[0].blobs()) == 2)
    parts[0].send_signal(signal.SIGKILL)
    cluster.meta.kill()
    cluster.meta.start()
    parts = [parts[1], *(start_part(cluster, f"{number}/3", source) for number in (0, 2))]
    assert reports_of(cluster, parts)[0]["version"] == 1
    assert describe(cluster.mount() / "set") == describe(source)
