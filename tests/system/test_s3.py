"""Staging from S3. Every command here has an endpoint on loopback."""

import gzip
import itertools
import json
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from archives import tar_of, zip_of
from harness import MIB, free_port, wait_until
from s3 import KEYS, Server, proxy
from trees import contents_of, noise, write_files

NUMBERS = itertools.count()
FILES = {"small": b"small", "large": noise(21 * MIB)}


# One process takes them all, and so starts one server.
pytestmark = pytest.mark.xdist_group("s3")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = Server(tmp_path_factory.mktemp("s3"))
    try:
        started.wait()
        yield started
    finally:
        started.stop()


class Bucket:
    def __init__(self, server):
        self.client, self.name = server.client, f"bucket{next(NUMBERS)}"
        self.url = f"s3://{self.name}"
        self.client.create_bucket(Bucket=self.name)

    def put(self, contents, prefix=""):
        def put_one(key):
            self.client.put_object(Bucket=self.name, Key=prefix + key, Body=contents[key])

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(put_one, contents))


@pytest.fixture
def bucket(server, cluster):
    cluster.env |= KEYS | {
        "HOME": str(cluster.root),
        "AWS_ENDPOINT_URL": server.url,
        "AWS_REGION": "eu-north-1",
    }
    return Bucket(server)


def test_a_prefix_gives_its_objects_whatever_their_names(cluster, bucket, source):
    names = [
        "a b/c d",
        "a+b",
        "é/ü",
        "e\u0301",
        "50%25",
        "q?x=1&y#z",
        "<&>",
        " edge ",
        "~*'(!)",
        "x;y,z=@$",
    ]
    contents = {name: name.encode() for name in names} | FILES | {"empty": b""}
    contents |= {f"many/{number} +é": b"%d" % number for number in range(1100)}
    bucket.put(contents | {"": b"", "marked/": b"", "hadoop_$folder$": b""}, "my data+é/")
    bucket.put({"my data+é2/other": b"not below the prefix"})
    staged = cluster.staged(f"{bucket.url}/my data+é", "set")
    mounted = cluster.mount() / "set"
    assert contents_of(mounted) == contents
    assert os.listdir(mounted / "marked") == os.listdir(mounted / "hadoop") == []
    write_files(source, contents)
    (source / "marked").mkdir()
    (source / "hadoop").mkdir()
    assert cluster.staged(source, "local")["digest"] == staged["digest"]
    assert cluster.staged(f"{bucket.url}/my data+é/", "set")["unchanged"]


def test_only_objects_with_a_new_etag_are_read_again(cluster, bucket, server):
    bucket.put(FILES)
    cluster.stage(bucket.url)
    asked = []
    with proxy(server, lambda request, ask: asked.append(request.path) or ask()) as url:
        bucket.put({"small": b"small"})
        assert cluster.stage(bucket.url, "set", "--endpoint", url) == "set@1"
        bucket.put({"small": b"SMALL"})
        assert cluster.staged(bucket.url, "set", "--endpoint", url)["bytes_sent"] == 5
    assert [path for path in asked if "?" not in path] == [f"/{bucket.name}/small"]
    assert contents_of(cluster.mount() / "set") == FILES | {"small": b"SMALL"}


def test_objects_can_be_sources_and_archives(cluster, bucket):
    bucket.put({"a.tar": tar_of(FILES), "in/b.zip": zip_of({"z": noise(9 * MIB)}), "in/c": b"c"})
    cluster.run("stage", "--unpack", f"{bucket.url}/a.tar", f"{bucket.url}/in/c", "one")
    cluster.run("stage", "--unpack-nested", bucket.url, "two", "--exclude", "a")
    mount = cluster.mount()
    assert contents_of(mount / "one") == FILES | {"c": b"c"}
    assert contents_of(mount / "two") == {"in/b/z": noise(9 * MIB), "in/c": b"c"}


def test_an_object_with_a_folder_s_name_is_staged_beside_it(cluster, bucket, server):
    # MinIO cannot list both, so its key has another letter. They sort alike.
    bucket.put({"ous": b"file", "out.txt": b"between", "out/part": b"part"})

    def meddle(request, ask):
        if request.path.endswith("/out"):
            body = bucket.client.get_object(Bucket=bucket.name, Key="ous")["Body"].read()
            return 200, {"Content-Length": str(len(body))}, body
        status, headers, body = ask()
        return status, headers, body.replace(b"<Key>ous<", b"<Key>out<")

    with proxy(server, meddle) as url:
        assert '"out~file"' in cluster.run("stage", bucket.url, "all", "--endpoint", url).stderr
        cluster.stage(bucket.url, "chosen", "--endpoint", url, "--include", "/out")
        cluster.stage(bucket.url, "alone", "--endpoint", url, "--exclude", "out/")
        bucket.put({"out~file": b"another"})
        message = cluster.fails("stage", bucket.url, "clash", "--endpoint", url).splitlines()[-2]
        assert f'"{bucket.url}/out"' in message
        assert f'"{bucket.url}/out~file"' in message
    mount = cluster.mount()
    both = {"out~file": b"file", "out/part": b"part"}
    assert contents_of(mount / "all") == both | {"out.txt": b"between"}
    assert contents_of(mount / "chosen") == both
    assert contents_of(mount / "alone") == {"out": b"file", "out.txt": b"between"}


def test_ranges_are_read_in_parallel(cluster, bucket, server):
    bucket.put({"large": noise(16 * MIB)})
    all_four = threading.Barrier(4, timeout=30)

    def meddle(request, ask):
        if "Range" in request.headers:
            all_four.wait()
        return ask()

    with proxy(server, meddle) as url:
        cluster.stage(bucket.url, "set", "--endpoint", url)
    assert not all_four.broken


def test_passing_faults_are_retried(cluster, bucket, server):
    bucket.put(FILES)
    tries = Counter()

    def meddle(request, ask):
        tries[key := (request.path, request.headers["Range"])] += 1
        status, headers, body = ask()
        faults = [
            (503, {}, b"<Error><Code>SlowDown</Code></Error>"),
            None,
            (status, headers, body[:-2]),
        ]
        return [*faults, (status, headers, body)][tries[key] - 1]

    with proxy(server, meddle) as url:
        cluster.stage(bucket.url, "set", "--endpoint", url)
    assert set(tries.values()) == {4}
    assert contents_of(cluster.mount() / "set") == FILES


def test_lasting_faults_and_wrong_answers_fail_by_name(cluster, bucket, server):
    bucket.put(FILES)

    def replace(_, ask):
        bucket.put({"large": noise(21 * MIB, "replaced")})
        return ask()

    def ignore_range(request, ask):
        return (200, {}, FILES["large"]) if "large" in request.path else ask()

    for on_read, words, seconds in [
        (lambda *_: (500, {}, b""), "gave up", 2),
        (ignore_range, "did not give", 2),
        (replace, "changed", 60),
    ]:

        def meddle(request, ask, on_read=on_read):
            return on_read(request, ask) if "large" in request.path else ask()

        with proxy(server, meddle) as url:
            options = ["--endpoint", url, "--timeout", seconds]
            message = cluster.fails("stage", bucket.url, "set", *options)
        assert f"{bucket.url}/large" in message
        assert words in message
    assert cluster.labels() == []


def test_a_stage_that_an_outage_of_s3_ends_resumes(cluster, bucket, server):
    bucket.put({"large": noise(20 * MIB)})

    def meddle(request, ask):
        if request.headers["Range"] != f"bytes={16 * MIB}-{20 * MIB - 1}":
            return ask()
        wait_until(lambda: len(cluster.stores[0].blobs()) == 4)
        return 503, {}, b""

    with proxy(server, meddle) as url:
        assert "kept" in cluster.fails(
            "stage", bucket.url, "set", "--endpoint", url, "--timeout", 3
        )
    assert cluster.staged(bucket.url, "set")["bytes_sent"] == 4 * MIB


def test_keys_come_from_profiles_and_may_be_temporary(cluster, bucket, server):
    bucket.put({"a": b"1"})
    for name in [*KEYS, "AWS_ENDPOINT_URL", "AWS_REGION"]:
        del cluster.env[name]
    role = server.client_of("sts").assume_role(
        RoleArn="arn:xxx:xxx:xxx:xxxx", RoleSessionName="test"
    )
    keys = role["Credentials"]
    config = f"[profile lab]\ns3 =\n  endpoint_url = {server.url}\n"
    secrets = (
        f"[lab]\r\naws_access_key_id = {keys['AccessKeyId']}\r\n"
        f"aws_secret_access_key = {keys['SecretAccessKey']}\r\n"
        f"aws_session_token = {keys['SessionToken']}\r\n"
    )
    write_files(cluster.root / ".aws", {"config": config.encode(), "credentials": secrets.encode()})
    words = ["stage", bucket.url, "set"]
    assert "No keys" in cluster.fails(*words, "--endpoint", server.url)
    assert '"lost"' in cluster.fails(
        *words, "--endpoint", server.url, env=cluster.env | {"AWS_PROFILE": "lost"}
    )
    # No region is set, so it has to learn the bucket's from the refusal.
    env = cluster.env | {"AWS_PROFILE": "lab", "https_proxy": f"http://127.0.0.1:{free_port()}"}
    assert cluster.run(*words, env=env).stdout == "set@1\n"

    anyone = {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": ["s3:GetObject"]}
    policy = {
        "Version": "2012-10-17",
        "Statement": [anyone | {"Resource": [f"arn:aws:s3:::{bucket.name}/*"]}],
    }
    server.client.put_bucket_policy(Bucket=bucket.name, Policy=json.dumps(policy))
    assert cluster.staged(f"{bucket.url}/a", "public", "--endpoint", server.url)["bytes"] == 1


def test_a_bucket_is_addressed_by_host_name_if_the_profile_says_so(cluster, bucket, server):
    bucket.put({"a": b"1"})
    write_files(cluster.root, {".aws/config": b"[default]\ns3 =\n  addressing_style = virtual\n"})
    hosts = set()

    def meddle(request, ask):
        hosts.add(request.headers["Host"].partition(":")[0])
        return ask()

    with proxy(server, meddle) as url:  # libcurl takes all such names for loopback.
        cluster.stage(bucket.url, "set", "--endpoint", url.replace("127.0.0.1", "s3.localhost"))
        assert hosts == {f"{bucket.name}.s3.localhost"}
        cluster.stage(bucket.url, "by-number", "--endpoint", url)
    assert "127.0.0.1" in hosts
    assert contents_of(cluster.mount() / "set") == {"a": b"1"}


def test_an_object_that_google_would_unpack_is_staged_as_it_is_stored(cluster, bucket, server):
    stored = gzip.compress(noise(5 * MIB))
    bucket.put({"packed": stored})
    google = {"x-goog-stored-content-encoding": "gzip"}

    def meddle(request, ask):
        status, headers, body = ask()
        if not request.path.endswith("packed"):
            return status, headers, body
        if request.headers["Accept-Encoding"] != "gzip":
            return 200, google | {"ETag": "W/" + headers["ETag"]}, noise(5 * MIB)
        return status, headers | google | {"Content-Encoding": "gzip"}, body

    with proxy(server, meddle) as url:
        cluster.stage(bucket.url, "set", "--endpoint", url)
        cluster.stage(f"{bucket.url}/packed", "lone", "--endpoint", url)
    assert contents_of(cluster.mount()) == {"set/packed": stored, "lone/packed": stored}


def test_an_archived_object_is_named_before_any_data_moves(cluster, bucket, server):
    bucket.put({"a": noise(9 * MIB), "restored": b"1", "zold": b"2"})
    read = []

    def meddle(request, ask):
        if "list-type" in request.path:
            status, _, body = ask()
            return status, {}, body.replace(b"STANDARD", b"GLACIER").replace(b"GLACIER", b"", 1)
        read.append(request.path.rpartition("/")[2])
        if read[-1] == "zold":
            return 403, {}, b"<Error><Code>InvalidObjectState</Code></Error>"
        return ask()

    with proxy(server, meddle) as url:
        words = ["stage", bucket.url, "set", "--endpoint", url]
        assert f'{bucket.url}/zold": it is archived' in cluster.fails(*words)
        assert read == ["restored", "zold"]
        cluster.run(*words, "--exclude", "zold")
        cluster.stage(bucket.url)
        bucket.put({"a": b"new"})
        assert cluster.run(*words).stdout == "set@3\n"


def test_an_archived_object_that_is_a_source_by_itself_is_named_as_early(cluster, bucket, server):
    bucket.put({"big/a": noise(9 * MIB), "zold": b"2"})
    read = []

    def meddle(request, ask):
        if request.command == "HEAD":
            return 200, {"Content-Length": "1", "x-amz-storage-class": "DEEP_ARCHIVE"}, b""
        if "list-type" in request.path:
            return ask()
        read.append(request.path.rpartition("/")[2])
        return 403, {}, b"<Error><Code>InvalidObjectState</Code></Error>"

    with proxy(server, meddle) as url:
        words = ["stage", f"{bucket.url}/big", f"{bucket.url}/zold", "set", "--endpoint", url]
        assert 'zold": it is archived' in cluster.fails(*words)
    assert read == ["zold"]


def test_what_is_no_list_is_refused_at_its_start(cluster, bucket):
    bucket.put({"train/a": b"a", "train/b": b"bb"})
    stream = cluster.spawn("sh", "-c", "yes train/a,cat | head -c 1G").stdout
    words = [bucket.url, "set", "--files-from"]
    assert "first 1000 paths" in cluster.fails("stage", *words, "-", stdin=stream)
    assert len(stream.read(MIB)) == MIB
    stream.close()
    for line, size in {"train/b\n": 2, "train\n": 3}.items():
        (cluster.root / "list").write_text(line * 1000)
        assert cluster.staged(*words, cluster.root / "list")["bytes"] == size


def test_a_long_list_may_name_keys_that_are_spelt_otherwise(cluster, bucket, server):
    bucket.put({"val/-x": b"1"})  # MinIO refuses a key with two slashes in a row.

    def meddle(request, ask):
        if "list-type" not in request.path:
            return 200, {"Content-Length": "1"}, b"1"
        status, _, body = ask()
        return status, {}, body.replace(b"<Key>val/-x<", b"<Key>val//x<")

    (cluster.root / "list").write_text("val/x\n" * 1000)
    with proxy(server, meddle) as url:
        cluster.stage(bucket.url, "set", "--endpoint", url, "--files-from", cluster.root / "list")
    assert contents_of(cluster.mount() / "set") == {"val/x": b"1"}


def test_mistakes_are_named(cluster, bucket):
    bucket.put({"data/a": b"1"})
    assert "no object" in cluster.fails("stage", f"{bucket.url}/dat", "set")
    assert "NoSuchBucket" in cluster.fails("stage", "s3://no-such-bucket", "set")
    assert "names no bucket" in cluster.fails("stage", "s3:///data", "set")
    assert "http://" in cluster.fails("stage", bucket.url, "set", "--endpoint", "127.0.0.1")
    closed = f"http://127.0.0.1:{free_port()}"
    assert closed in cluster.fails("stage", bucket.url, "set", "--endpoint", closed)
    message = cluster.fails(
        "stage", bucket.url, "set", env=cluster.env | {"AWS_SECRET_ACCESS_KEY": "wrong-word"}
    )
    assert "SignatureDoesNotMatch" in message
    assert "wrong-word" not in message
    assert cluster.labels() == []
