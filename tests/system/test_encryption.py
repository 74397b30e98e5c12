"""What someone on the network can see and do, with meta --encrypt and without."""

import itertools

import pytest
from harness import KIB, MIB, Daemon, wait_until
from relay import Relay
from trees import noise

NAME, CONTENT = "a telling name", noise(6 * MIB)


def start_behind_relays(site, source, look, *options):
    relays = [Relay(site), Relay(site)]
    for relay in relays:
        relay.look = look
    site.meta = Daemon(site, "meta", "meta", *options, *relays[0].options())
    site.add_store("8G", *relays[1].options())
    (source / NAME).write_bytes(CONTENT)


@pytest.mark.parametrize("options", [["--encrypt"], []], ids=["encrypted", "plain"])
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
    assert [NAME.encode() in traffic, CONTENT[100:132] in traffic] == [not options] * 2


def test_bytes_that_are_changed_on_the_way_are_sent_again(site, source):
    large = itertools.count()

    def tamper(data):
        is_chosen = len(data) > 20 * KIB and next(large) % 400 == 3
        return data[:-1] + bytes([data[-1] ^ 1]) if is_chosen else data

    start_behind_relays(site, source, tamper, "--encrypt")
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
