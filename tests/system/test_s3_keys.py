"""Where AWS keys come from, and their renewal. Every service here is a mock on loopback."""

import json
import re
import threading
import time
from datetime import UTC, datetime
from urllib.parse import parse_qsl

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from harness import MIB, is_gone, wait_until
from s3 import proxy
from trees import contents_of, noise, write_files

CONTENT = noise(20 * MIB)
ROLE = "arn:aws:iam::1:role/reader"
STAGE = ["stage", "s3://bucket/", "set", "--jobs", 1]


class Cloud:
    """S3 with one object, STS, and a container's service for keys. botocore checks signatures."""

    def __init__(self):
        self.expiries = {"OWN": None}
        self.lifetime, self.asked, self.readers = 3600, [], []
        self.is_public, self.before_read = False, lambda: None
        self.lock = threading.Lock()

    def issue(self):
        with self.lock:
            key = f"KEY{len(self.expiries)}"
            self.expiries[key] = int(time.time()) + self.lifetime
        expiry = datetime.fromtimestamp(self.expiries[key], UTC).isoformat()
        keys = {"AccessKeyId": key, "SecretAccessKey": f"secret-{key}", "Expiration": expiry}
        return keys | {"SessionToken": f"token-{key}"}

    def signer_of(self, request, service):
        fields = re.search(
            r"Credential=(\w+)/.*SignedHeaders=(.*), Signature=(\w+)",
            request.headers["Authorization"] or "",
        )
        if not fields:
            return None
        key, names, signature = fields.groups()
        headers = {name: request.headers[name] for name in names.split(";")}
        url = f"http://{request.headers['Host']}{request.path}"
        same = AWSRequest(request.command, url, headers, request.body)
        same.context["timestamp"] = request.headers["x-amz-date"]
        auth = SigV4Auth(Credentials(key, f"secret-{key}"), service, "us-east-1")
        text = auth.string_to_sign(same, auth.canonical_request(same))
        assert auth.signature(text, same) == signature
        assert request.headers["x-amz-security-token"] == (self.expiries[key] and f"token-{key}")
        return key

    def answer(self, request, _):
        if request.path == "/container":
            self.asked.append(request.headers["Authorization"])
            return 200, {}, json.dumps(self.issue()).replace("SessionToken", "Token").encode()
        if request.command == "POST":
            form = dict(parse_qsl(request.body.decode()))
            self.asked.append((form["RoleArn"], form.get("WebIdentityToken")))
            self.asked.append(self.signer_of(request, "sts"))
            keys = "".join(f"<{name}>{value}</{name}>" for name, value in self.issue().items())
            result = f"{form['Action']}Result"
            return (
                200,
                {},
                f"<R><{result}><Credentials>{keys}</Credentials></{result}></R>".encode(),
            )
        return self.answer_as_s3(request)

    def answer_as_s3(self, request):
        key = self.signer_of(request, "s3")
        if (key is None) != self.is_public:
            return 403, {}, b"<Error><Code>AccessDenied</Code></Error>"
        if time.time() > (self.expiries.get(key) or time.time() + 1):
            self.readers.append("expired")
            return 400, {}, b"<Error><Code>ExpiredToken</Code></Error>"
        self.readers.append(key)
        if "list-type" in request.path:
            listed = f"<Key>a</Key><Size>{len(CONTENT)}</Size><ETag>1</ETag>"
            return (
                200,
                {},
                f"<ListBucketResult><Contents>{listed}</Contents></ListBucketResult>".encode(),
            )
        self.before_read()
        first, last = map(int, re.findall(r"\d+", request.headers["Range"]))
        given = {"Content-Range": f"bytes {first}-{last}/{len(CONTENT)}"}
        return 206, given, CONTENT[first : last + 1]


@pytest.fixture
def cloud(cluster):
    made = Cloud()
    with proxy(None, made.answer) as made.url:
        cluster.env |= {"HOME": str(cluster.root), "AWS_ENDPOINT_URL": made.url}
        yield made


def configure(site, text):
    write_files(site.root, {".aws/config": text.encode()})


def use_container(site, cloud):
    (site.root / "token").write_text("the pod's\n")
    site.env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{cloud.url}/container"
    site.env["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"] = str(site.root / "token")


def test_keys_come_from_a_process(cluster, cloud):
    (cluster.root / "my keys").write_text(json.dumps(cloud.issue() | {"Version": 1}))
    configure(cluster, f'[default]\ncredential_process = cat "{cluster.root}/my keys"\n')
    cluster.run(*STAGE)
    assert set(cloud.readers) == {"KEY1"}
    assert contents_of(cluster.mount() / "set") == {"a": CONTENT}


def test_keys_come_from_a_chain_of_roles(cluster, cloud):
    configure(
        cluster,
        f"[default]\nrole_arn = {ROLE}2\nsource_profile = first\n"
        f"[profile first]\nrole_arn = {ROLE}1\nsource_profile = own\n"
        "[profile own]\naws_access_key_id = OWN\naws_secret_access_key = secret-OWN\n",
    )
    cluster.run(*STAGE)
    assert cloud.asked == [(f"{ROLE}1", None), "OWN", (f"{ROLE}2", None), "KEY1"]
    assert set(cloud.readers) == {"KEY2"}


def test_keys_come_from_a_web_identity(cluster, cloud):
    (cluster.root / "token").write_text("a+b=c\n")
    cluster.env |= {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": f"{cluster.root}/token"}
    cluster.run(*STAGE)
    assert (cloud.asked, set(cloud.readers)) == ([(ROLE, "a+b=c"), None], {"KEY1"})


def test_a_container_s_keys_are_renewed_before_they_expire(cluster, cloud):
    use_container(cluster, cloud)
    cloud.lifetime, cloud.before_read = 10, lambda: time.sleep(2.5)
    cluster.run(*STAGE)
    assert set(cloud.asked) == {"the pod's"}
    assert len(cloud.readers) > len(set(cloud.readers)) > 1
    assert "expired" not in cloud.readers


def test_a_public_bucket_is_read_though_it_refuses_the_container_s_keys(cluster, cloud):
    use_container(cluster, cloud)
    cloud.is_public = True
    cluster.run(*STAGE)
    assert set(cloud.readers) == {None}


def test_a_stage_whose_keys_expire_keeps_its_progress(cluster, cloud):
    def take_keys():
        keys = cloud.issue()
        cluster.env["AWS_ACCESS_KEY_ID"] = keys["AccessKeyId"]
        cluster.env["AWS_SECRET_ACCESS_KEY"] = keys["SecretAccessKey"]
        cluster.env["AWS_SESSION_TOKEN"] = keys["SessionToken"]

    def expire_after_three():
        if len(cloud.readers) == 4:
            wait_until(lambda: len(cluster.stores[0].blobs()) >= 2)
            cloud.expiries["KEY1"] = 1

    take_keys()
    cloud.before_read = expire_after_three
    message = cluster.fails(*STAGE)
    assert "Renew the AWS keys" in message
    assert "is kept" in message
    take_keys()
    assert cluster.json(*STAGE)["bytes_sent"] < len(CONTENT)


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ("credential_process = echo broken >&2; exit 3", "broken"),
        ("credential_process = echo very-secret", "no AccessKeyId"),
        (f"role_arn = {ROLE}", "no source_profile"),
        (f"role_arn = {ROLE}\nsource_profile = default", "loop"),
        ("s3 =\n  addressing_style = host", "addressing_style"),
    ],
)
@pytest.mark.usefixtures("cloud")
def test_a_profile_that_gives_no_keys_is_named(cluster, profile, cause):
    configure(cluster, f"[default]\n{profile}\n")
    message = cluster.fails(*STAGE)
    assert cause in message
    assert "very-secret" not in message


@pytest.mark.usefixtures("cloud")
def test_a_signal_ends_a_stage_whose_key_program_hangs(cluster):
    configure(cluster, "[default]\ncredential_process = echo $$ >~/pid; exec sleep 500\n")
    stage, noted = cluster.start(*STAGE), cluster.root / "pid"
    pid = int(wait_until(lambda: noted.exists() and noted.read_text()))
    stage.terminate()
    assert stage.wait(30) == 1
    assert is_gone(pid)


def test_single_sign_on_goes_through_the_aws_cli(cluster, cloud):
    script = f'#!/bin/sh\necho "$@" >"$0.words"\necho \'{json.dumps(cloud.issue())}\'\n'
    write_files(cluster.root, {"bin/aws": script.encode()})
    (cluster.root / "bin/aws").chmod(0o755)
    configure(cluster, "[profile lab]\nsso_session = work\n")
    cluster.env |= {"AWS_PROFILE": "lab", "PATH": f"{cluster.root}/bin"}
    cluster.run(*STAGE)
    words = (cluster.root / "bin/aws.words").read_text()
    assert words == "configure export-credentials --format process --profile=lab\n"
    assert set(cloud.readers) == {"KEY1"}
