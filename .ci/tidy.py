"""Runs clang-tidy on every file of a build, but for those that passed before and are unchanged."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "stokefs/tidy"
TIDY = "clang-tidy-19"


def fingerprint(build: Path, entry: dict[str, str]) -> str:
    """Covers the tool, its settings, the command, and the text of all that the file includes."""
    words = shlex.split(entry["command"])
    del words[words.index("-o") : words.index("-o") + 2]
    commands = [
        [TIDY, "--version"],
        [TIDY, "-p", str(build), "--dump-config", entry["file"]],
        [*words, "-E", "-frewrite-includes"],
    ]
    text = b"".join(subprocess.check_output(each, cwd=entry["directory"]) for each in commands)
    text += shlex.join(words).encode()
    return hashlib.sha256(text.replace(bytes(ROOT), b"")).hexdigest()


def passes(build: Path, entry: dict[str, str]) -> bool:
    record = PASSED / fingerprint(build, entry)
    if record.exists():
        return True
    command = [TIDY, "--quiet", "-p", str(build), entry["file"]]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 0:
        record.touch()
    else:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main(build: Path) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    entries = json.loads((build / "compile_commands.json").read_text())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda entry: passes(build, entry), entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} files pass")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
