"""stokefs profile: its counts, its verdicts, and its page in a real browser."""

import json
import os
import shutil
import sys
from html.parser import HTMLParser

import pytest
from harness import KIB, MIB, need
from trees import make_files, noise

HOSTILE = [
    "<script>document.title='owned'<\\script>",
    "<img src=x onerror=\"document.title='owned'\">",
    "'><svg onload=document.title='owned'>",
    "&lt;b&gt; {0} <!-- %s",
    "line\nbreak \x1b[2J",
    os.fsdecode(b"not utf-8 \xff"),
    "long" * 60,
    "turned \u202egpj.exe",
]


def profile(site, mount, *command):
    return json.loads(site.run("profile", mount, "--json", "--", *command).stdout)


@pytest.fixture
def big(source):
    (source / "big").write_bytes(noise(16 * MIB))
    return source


def test_a_cold_read_is_counted_and_a_warm_one_is_said_to_be_unseen(cluster, big):
    cluster.stage(big)
    mount = cluster.mount()
    cold = profile(cluster, mount / "set", "sha1sum", mount / "set/big")
    assert (
        cold["fetched_bytes"] == cold["stores"][0]["bytes"] == cold["timeline"][-1]["fetched_bytes"]
    )
    assert cold["job_read_bytes"] >= cold["fetched_bytes"] >= 16 * MIB
    assert cold["sequential_reads"] > 4 * cold["random_reads"]
    assert [each["path"] for each in cold["files"]] == ["set@1/big"]
    reads = cold["requests"]["read"]
    assert sum(each["count"] for each in reads["sizes"]) == reads["count"]
    assert 0 < reads["p50_seconds"] <= reads["p99_seconds"] <= reads["max_seconds"]
    warm = cluster.run(
        "profile", mount, "--", "sh", "-c", f"wc -l <{mount}/set/big; exit 3", status=3
    )
    assert "page cache had everything" in warm.stdout


def test_small_random_reads_are_told_apart(cluster, big):
    cluster.stage(big)
    mount = cluster.mount("--prefetch", "off")
    script = "import os, sys; fd = os.open(sys.argv[1], 0); os.posix_fadvise(fd, 0, 0, 1)\n"
    script += "for page in range(4001, 0, -8): os.pread(fd, 4096, page * 4096)"
    found = profile(cluster, mount, sys.executable, "-c", script, mount / "set/big")
    assert found["random_reads"] == found["requests"]["read"]["sizes"][0]["count"] == 501


def test_a_slow_store_is_named(site, source):
    site.start_cluster(stores=3)
    make_files(source, 12, 4 * MIB)
    site.stage(source)
    slow = site.stores[1]
    slow.kill()
    slow.start("--max-bandwidth", "4M")
    site.wait_for_stores()
    mount = site.mount()
    found = profile(site, mount, "tar", "-cf", "/dev/zero", "-C", mount, "set")
    number = [each["id"] for each in site.json("status")["stores"]].index(slow.id()) + 1
    assert f"on store {number} ({slow.status()['address']})" in found["verdict"]


def test_writes_to_a_volume_are_counted_by_file(cluster):
    mount = cluster.volume()
    (mount / "folder").mkdir()
    words = ["dd", "if=/dev/zero", f"of={mount}/folder/saved", "bs=64K", "count=100", "conv=fsync"]
    found = profile(cluster, mount, *words)
    assert found["requests"]["write"]["bytes"] == 6400 * KIB
    assert found["requests"]["sync"]["count"] >= 2
    [file] = found["files"]
    counted = sum(found["requests"][kind]["count"] for kind in ["write", "sync"])
    assert (file["path"], file["requests"]) == ("folder/saved", counted)


def test_mistakes_are_found_before_the_command_runs(cluster):
    for words in [[cluster.root], [cluster.mount(), "--html", "/no/such/page"]]:
        assert cluster.run("profile", *words, "--", "echo", "ran", status=1).stdout == ""
    assert cluster.run("profile", cluster.root / "mount", "--", "no-such", status=127).stdout == ""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags |= {
            tag,
            *(name for name, _ in attributes if name[:2] == "on" or name in ("src", "href")),
        }

    def handle_data(self, data):
        self.texts.append(data)


def test_in_a_browser_the_page_shows_hostile_names_as_text(cluster, source):
    need(shutil.which("chromium"), "there is no chromium")
    for name in HOSTILE:
        (source / name).write_bytes(noise(100 * KIB))
    cluster.stage(source)
    mount, page = cluster.mount("--prefetch", "off"), cluster.root / "page.html"
    command = ["sh", "-c", f"cat {mount}/set/* >/dev/null", "</p><script>alert(1)</script>"]
    assert "\x1b" not in cluster.run("profile", mount, "--html", page, "--", *command).stdout
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync"]
    flags += ["disable-background-networking", "disable-component-update", "dump-dom"]
    flags += [f"user-data-dir={cluster.root}/browser", *["no-sandbox"] * (os.geteuid() == 0)]
    browser = cluster.spawn("chromium", *(f"--{flag}" for flag in flags), page.as_uri())
    shown = Page(cluster.finish(browser).stdout)
    assert "polyline" in shown.tags
    assert not shown.tags & {"script", "img", "b", "onload", "onerror", "src", "href"}
    assert "StokeFS profile" in shown.texts
    for name in [
        HOSTILE[2],
        HOSTILE[3],
        HOSTILE[6],
        "not utf-8 \\xff",
        "turned \\xe2\\x80\\xaegpj.exe",
    ]:
        assert f"set@1/{name}" in shown.texts
