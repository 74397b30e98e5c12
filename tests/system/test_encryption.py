"""What someone on the network can see and do, with encryption and without."""

import itertools
import re

import pytest
from harness import KIB, MIB, Daemon, wait_until
from hosts import ROUTER, Router
from relay import Relay
from trees import noise

NAME, CONTENT = "a telling name", noise(6 * MIB)


def start_behind_relays(site, source, look, *options):
    router = Router(site)
    with router.network():
        relays = [Relay(site, ROUTER), Relay(site, ROUTER)]
    for relay in relays:
        relay.look = look
    site.meta = Daemon(site, "meta", "meta", *options, *relays[0].options())
    site.add_store("8G", *relays[1].options())
    (source / NAME).write_bytes(CONTENT)


@pytest.mark.parametrize("options", [[], ["--no-encrypt"]], ids=["default", "plain"])
def test_only_without_it_do_names_and_bytes_show(site, source, options):
    seen = []
    start_behind_relays(site, source, lambda data: seen.append(data) or data, *options)
    site.run("grant", "--write", "set", "vol", "--output", site.root / "grant.toml")
    site.env["STOKEFS_CLUSTER"] = str(site.root / "grant.toml")
    site.stage(source)
    assert (site.mount() / "set" / NAME).read_bytes() == CONTENT
    (site.volume() / NAME).write_bytes(CONTENT[: 20 * KIB])
    assert (site.mount_volume() / NAME).read_bytes() == CONTENT[: 20 * KIB]
    traffic = b"".join(seen)
    assert [NAME.encode() in traffic, CONTENT[100:132] in traffic] == [bool(options)] * 2


def test_bytes_that_are_changed_on_the_way_are_sent_again(site, source):
    large = itertools.count()

    def tamper(data):
        is_chosen = len(data) > 20 * KIB and next(large) % 400 == 3
        return data[:-1] + bytes([data[-1] ^ 1]) if is_chosen else data

    start_behind_relays(site, source, tamper)
    site.stage(source)
    assert (site.mount() / "set" / NAME).read_bytes() == CONTENT
    assert "changed on the way" in site.stores[0].log.read_text()


def test_it_is_remembered_and_a_file_from_before_it_is_refused(cluster):
    old = cluster.root / "old.toml"
    old.write_text(cluster.cluster_file.read_text())
    for options in [["--encrypt"], []]:
        cluster.meta.kill()
        cluster.meta.start(*options)
        assert "only encrypted" in cluster.fails("ls", "--cluster", old)
        wait_until(lambda: "encrypt = true" in cluster.cluster_file.read_text())
        cluster.run("ls")
    new = cluster.root / "new.toml"
    new.write_text(cluster.cluster_file.read_text())
    cluster.meta.kill()
    cluster.meta.start("--no-encrypt")
    cluster.run("ls", "--cluster", old)
    assert "before it was encrypted" in cluster.fails("ls", "--cluster", new)


def test_a_file_that_does_not_say_encrypts_and_a_refusal_is_remembered(site):
    Router(site)
    site.meta = Daemon(site, "meta", "meta", "--listen", f"{ROUTER}:0")
    wait_until(site.cluster_file.exists)
    old = site.root / "old.toml"  # As earlier releases wrote it.
    old.write_text("".join(re.findall("(?m)^(?:meta|key) = .*\n", site.cluster_file.read_text())))
    assert "encrypt = true" in site.cluster_file.read_text()
    site.run("ls", "--cluster", old)
    for options in [["--no-encrypt"], []]:
        site.meta.kill()
        site.cluster_file.unlink()
        site.meta.start(*options)
        wait_until(site.cluster_file.exists)
        assert "encrypt = false" in site.cluster_file.read_text()
        site.run("ls")
