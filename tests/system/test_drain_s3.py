"""Draining a volume to S3. Every command here has an endpoint on loopback."""

import base64
import hashlib
import os
import shutil
import threading
import time
from contextlib import suppress

import pytest
from checkpoints import save, whole_steps
from harness import MIB, frozen, wait_until
from s3 import KEYS, proxy
from targets import Bucket
from trees import contents_of, noise, write_files

CREATE = ["scratch", "create", "--drain-to", "s3://bucket/my run/", "--drain-deletes"]


@pytest.fixture
def bucket(cluster):
    return Bucket(cluster)


def test_files_links_renames_and_deletions_reach_s3_and_come_back(cluster, bucket):
    cluster.run(*CREATE, "vol")
    mount = cluster.mount_volume()
    write_files(mount, {"tmp/a b+é": noise(37 * MIB), "tmp/empty": b"", "gone": b"1", "last": b"2"})
    cluster.run("drain", "vol")
    assert bucket.contents() == contents_of(mount)
    (mount / "tmp").rename(mount / "final")
    for name in ["gone", "last"]:
        (mount / name).unlink()
    (mount / "last").symlink_to("final")
    cluster.run("drain", "vol")
    assert bucket.contents() == {**contents_of(mount), "last.stokefs-link": b"final"}

    assert "not empty" in cluster.fails(*CREATE, "again")
    cluster.run(*CREATE, "again", "--restore")
    again = cluster.mount_volume(at="again", name="again")
    assert contents_of(again) == contents_of(mount)
    assert os.readlink(again / "last") == "final"
    shutil.rmtree(again / "final")
    cluster.run("drain", "again")
    assert list(bucket.contents()) == ["last.stokefs-link"]
    secret = KEYS["AWS_SECRET_ACCESS_KEY"].encode()
    assert not any(secret in content for content in contents_of(cluster.meta.directory).values())


def test_a_marker_reaches_s3_after_its_checkpoint(cluster, bucket):
    cluster.run(*CREATE, "vol")
    mount, drainer = cluster.mount_volume(), cluster.start("drain", "vol", "--follow")

    def has(step):
        with frozen(drainer.pid):
            # A request that was under way may end between two looks.
            while (found := bucket.contents()) != bucket.contents():
                pass
        assert whole_steps(found) or step == 0
        return step in whole_steps(found)

    for step in range(4):
        save(mount, step)
        wait_until(lambda step=step: has(step))


def test_a_refusal_or_an_outage_of_s3_is_reported_and_loses_nothing(cluster, bucket):
    assert "NoSuchBucket" in cluster.fails("scratch", "create", "vol", "--drain-to", "s3://absent")
    cluster.run(*CREATE, "vol", "--endpoint", cluster.env.pop("AWS_ENDPOINT_URL"))
    (cluster.mount_volume() / "file").write_bytes(noise(3 * MIB))
    wrong = {**cluster.env, "AWS_SECRET_ACCESS_KEY": "wrong"}
    assert "403" in cluster.fails("drain", "vol", "--timeout", 1, env=wrong)
    with frozen(bucket.server.process.pid):
        assert bucket.server.url in cluster.fails("drain", "vol", "--timeout", 1)
    cluster.run("drain", "vol")
    assert bucket.contents() == {"file": noise(3 * MIB)}


def test_of_a_link_and_a_folder_of_one_name_the_newer_is_restored_under_it(cluster, bucket):
    bucket.client.put_object(Bucket="bucket", Key="my run/last/shard", Body=b"old")
    bucket.client.put_object(Bucket="bucket", Key="my run/last.stokefs-link", Body=b"step")
    cluster.run(*CREATE, "vol", "--restore")
    mount = cluster.mount_volume()
    assert os.readlink(mount / "last") == "step"
    assert [path.read_text() for path in mount.glob("last.replaced-*/shard")] == ["old"]


@pytest.mark.parametrize(("name", "cause"), [("bad\udcff", "UTF-8"), ("x" * 250, "400")])
def test_the_drain_goes_on_once_a_name_that_s3_refuses_is_gone(cluster, bucket, name, cause):
    cluster.run(*CREATE, "vol")
    mount = cluster.mount_volume()
    (mount / name).symlink_to("there")
    assert cause in cluster.fails("drain", "vol", "--timeout", 1)
    (mount / name).rename(mount / "good")
    cluster.run("drain", "vol", "--timeout", 5)
    assert bucket.contents() == {"good.stokefs-link": b"there"}


def test_a_drain_meets_the_ways_of_real_services(cluster, bucket):
    """Object Lock wants digests, Google answers 404 to deleting what is gone, and AWS may take
    long to complete an upload, and then fail under status 200."""
    completions = []

    def meddle(request, ask):
        if request.command == "PUT" and "x-amz-copy-source" not in request.headers:
            digest = base64.b64encode(hashlib.md5(request.body or b"").digest()).decode()
            if request.headers["Content-MD5"] != digest:
                return 400, {}, b"<Error><Code>InvalidRequest</Code></Error>"
        if request.command == "POST" and "uploadId" in request.path:
            completions.append(request.path)
            if len(completions) == 1:
                time.sleep(8)
                return 200, {}, b"  <Error><Code>InternalError</Code></Error>"
        answer = ask()
        if request.command == "DELETE":
            return 404, {}, b"<Error><Code>NoSuchKey</Code></Error>"
        return answer

    with proxy(bucket.server, meddle) as url:
        cluster.run(*CREATE, "vol", "--endpoint", url)
        mount = cluster.mount_volume()
        write_files(mount, {"large": noise(37 * MIB), "gone": b"1"})
        assert "trying again" not in cluster.run("drain", "vol", "--timeout", 5).stderr
        (mount / "gone").unlink()
        cluster.run("drain", "vol", "--timeout", 5)
    assert len(completions) == 2
    assert bucket.contents() == {"large": noise(37 * MIB)}


def test_one_large_file_moves_over_several_connections_at_once(cluster, bucket):
    content, meetings = noise(64 * MIB), []

    def hold_until_four_have_come(request, ask):
        is_range = "Range" in request.headers and "model" in request.path
        if is_range or "partNumber" in request.path:
            with suppress(threading.BrokenBarrierError):
                meetings[-1].wait(60)
                met.add(len(meetings))
                meetings[-1].abort()
        return ask()

    met = set()
    cluster.run(*CREATE, "vol")
    (cluster.mount_volume() / "model").write_bytes(content)
    with proxy(bucket.server, hold_until_four_have_come) as url:
        env = cluster.env | {"AWS_ENDPOINT_URL": url}
        stage = ["stage", f"{bucket.address}model", "set"]
        for words in [["drain", "vol"], [*CREATE, "again", "--restore"], stage]:
            meetings.append(threading.Barrier(4))
            cluster.run(*words, env=env)
    assert met == {1, 2, 3}
    assert bucket.contents() == {"model": content}
    assert (cluster.mount_volume(at="again", name="again") / "model").read_bytes() == content
    assert (cluster.mount() / "set/model").read_bytes() == content
