"""Checks that includes point one way: down LAYERS, and with no circle between folders at any depth.

The files that lie directly in a folder count as one more of its subfolders.
"""

import graphlib
import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

LAYERS = ["cli", "job", "fs", "transfer", "client", "store", "meta", "transport", "core"]
SERVERS = ("meta/database/", "meta/server/", "meta/volume/", "store/server/")
CLIENTS = ("fs/", "transfer/", "client/", "store/", "meta/protocol/")
INCLUDE = re.compile(r'^(?:#|native_)?include "(.*)"', re.MULTILINE)


def includes(root: Path) -> Iterator[tuple[Path, Path]]:
    for layer in LAYERS:
        for file in sorted((root / layer).rglob("*")):
            if file.suffix in (".cpp", ".fbs", ".h"):
                for name in INCLUDE.findall(file.read_text()):
                    yield file.relative_to(root), Path(name)


def parting_folders(file: Path, header: Path) -> tuple[str, str]:
    """The two folders, side by side, in which the ways to the file and to the header part."""
    own, other = (*file.parent.parts, "*"), (*header.parent.parts, "*")
    depth = next(depth for depth in itertools.count() if own[depth] != other[depth]) + 1
    return "/".join(own[:depth]), "/".join(other[:depth])


def takes_a_server(file: Path, header: Path) -> bool:
    if str(file).startswith("store/server/") and str(header).startswith("store/server/"):
        return False
    return str(file).startswith(CLIENTS) and str(header).startswith(SERVERS)


def findings(root: Path) -> Iterator[str]:
    needs: dict[str, dict[str, str]] = defaultdict(dict)  # With an include that shows each.
    for file, header in includes(root):
        example = f"{file} includes {header}"
        if header.parts[0] not in LAYERS[LAYERS.index(file.parts[0]) :]:
            yield f"{example}, which is in no layer below it"
        elif takes_a_server(file, header):
            yield f"{example}, which is a server's"
        elif file.parent != header.parent:
            own, other = parting_folders(file, header)
            needs[own].setdefault(other, example)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        steps = [needs[own][other] for other, own in itertools.pairwise(error.args[1])]
        yield "folders are in a circle:\n  " + "\n  ".join(steps)


def main(root: Path) -> int:
    found = list(findings(root))
    for finding in found:
        print(finding)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
