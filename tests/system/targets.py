"""The two kinds of target, as people use them without StokeFS."""

import os
import shutil
from contextlib import suppress

from s3 import KEYS, Server
from trees import RECORD, contents_of, write_files


class Target:
    def creation(self, name="vol"):
        return ["scratch", "create", name, "--drain-to", self.address]

    def volume(self, pool, *options):
        """Creates one that drains here, and gives a mount of it."""
        return pool.volume("--drain-to", self.address, *options)

    def restored(self, site, *path):
        """A mount of what a restore on a new pool gives."""
        return self.volume(site.another_pool(), "--restore", *path)


class Directory(Target):
    # Each of the drainer's steps there makes one of these calls.
    CALLS = ["renameat", "renameat2", "fsync", "linkat", "unlinkat", "mkdirat", "utimensat"]

    def __init__(self, site):
        self.address = site.root / "target"

    def contents(self):
        return dict(sorted(contents_of(self.address).items()))

    def record_files(self):
        return os.listdir(self.address / RECORD)

    def write(self, contents):
        write_files(self.address, contents)

    def remove(self, path):
        place = self.address / path
        (shutil.rmtree if place.is_dir() else type(place).unlink)(place)

    def clear(self):
        shutil.rmtree(self.address)
        self.address.mkdir()


class Bucket(Target):
    """It gives the site's commands an endpoint on loopback."""

    CALLS = ["sendto"]
    PREFIX = "my run/"

    def __init__(self, site):
        self.address = f"s3://bucket/{self.PREFIX}"
        self.server = Server(site.root / "s3")
        site.cleanups.append(self.server.stop)
        self.server.wait()
        self.client = self.server.client
        self.client.create_bucket(Bucket="bucket")
        site.env |= {**KEYS, "AWS_ENDPOINT_URL": self.server.url, "AWS_REGION": "eu-north-1"}
        site.env["HOME"] = str(site.root)

    def all_keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket="bucket")
        return [each["Key"] for page in pages for each in page.get("Contents", [])]

    def contents(self):
        found = {}
        for key in self.all_keys():
            with suppress(self.client.exceptions.NoSuchKey):
                if RECORD not in key:
                    body = self.client.get_object(Bucket="bucket", Key=key)["Body"]
                    found[key.removeprefix(self.PREFIX)] = body.read()
        return found

    def record_files(self):
        return [key.rpartition("/")[2] for key in self.all_keys() if RECORD in key]

    def write(self, contents):
        for path, content in contents.items():
            self.client.put_object(Bucket="bucket", Key=self.PREFIX + path, Body=content)

    def remove(self, path):
        for key in self.all_keys():
            if f"{key}/".startswith(f"{self.PREFIX}{path}/"):
                self.client.delete_object(Bucket="bucket", Key=key)

    def clear(self):
        for key in self.all_keys():
            self.client.delete_object(Bucket="bucket", Key=key)


def killer(site, call, count):
    """A launcher whose program is killed as one of its threads makes that call that many times."""
    site.env["ASAN_OPTIONS"] += ":detect_leaks=0"
    words = ["strace", "-f", "-o", "/dev/null", "-e", f"trace={call}"]
    return [*words, "-e", f"inject={call}:signal=KILL:when={count}"]
