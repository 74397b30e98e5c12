"""Processes that hold locks on a mount, and the silence by which a mount can lose them."""

import subprocess
import sys
from contextlib import contextmanager

from harness import frozen, wait_until

# Evaluates each line that it reads, and prints "ok", or the error's name or text.
OBEDIENT = """
import errno, fcntl, mmap, os, subprocess, sys, threading
os.chdir(sys.argv[1])
for line in sys.stdin:
    try:
        exec(line)
        print("ok", flush=True)
    except OSError as error:
        print(errno.errorcode[error.errno], flush=True)
    except Exception as error:
        print(error, flush=True)
"""


def obedient(site, mount, *launcher):
    process = site.spawn(*launcher, sys.executable, "-c", OBEDIENT, mount, stdin=subprocess.PIPE)

    def do(line):
        print(line, file=process.stdin, flush=True)
        return process.stdout.readline().strip()

    return do


@contextmanager
def silent(site, mount):
    lapses = site.meta.log.read_text().count("has lapsed")
    with frozen(site.worker(mount)):
        wait_until(lambda: site.meta.log.read_text().count("has lapsed") > lapses)
        yield
