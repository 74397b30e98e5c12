"""Measures StokeFS beside a local copy of the same files, on one disk, in one run.

With no --suite it stages one shape and reads it cold and warm. docs/performance.md has the method.
"""

import argparse
import json
import os
import re
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import basic
import drain
import failover
import growth
import library
import many_files
import nodes
import on_demand
import plot
import pool
import report
import s3
import scale
import scratch
import sources
import swarm
import tenants
import writable
from machine import DROP_CACHES, describe_machine
from network import Network
from peers import GlusterFS, MooseFS, SquashFUSE
from sides import Side, StokeFS
from suites import Runner, shrunk
from workloads import WORKLOADS

SUITES = [*dict.fromkeys(workload.suite for workload in WORKLOADS), "scale"]
SUITES += ["pool", "faults", "crowd", "nodes", "sources", "library", "scratch", "drain", "rounds"]
SUITES += ["s3", "stalls", "swarm", "tenants", "on-demand", "writable", "files", "failover"]
SUITES += ["growth"]


def run_suites(options: argparse.Namespace, work: Path, results: dict[str, Any]) -> None:
    """It adds to the results as it goes, so that a suite that fails loses none of the others'."""
    suites = set(SUITES if "all" in options.suite else options.suite) - set(options.skip)
    chosen = [
        shrunk(each, options.shrink)
        for each in WORKLOADS
        if each.suite in suites and re.search(options.rows, each.name)
    ]
    results |= {**describe_machine(work), "runs": options.runs, "shrink": options.shrink}
    results["encrypted"] = not options.no_encrypt
    with ExitStack() as outer:
        network = Network(outer, options.build, work, not options.no_encrypt)
        with ExitStack() as stack:
            peers: list[Side] = []
            if options.peers and chosen:
                peers.append(MooseFS(stack, work / "moosefs", network))
                peers.append(GlusterFS(stack, work / "glusterfs", network))
                peers.append(SquashFUSE(work / "squashfuse"))
            stokefs = StokeFS(stack, options.build, work / "stokefs", network)
            encrypted = stokefs
            if options.no_encrypt and any(workload.is_encrypted for workload in chosen):
                encrypted = StokeFS(
                    stack, options.build, work / "encrypted", network, always_encrypts=True
                )
            runner = Runner(options.build, work, network, stokefs, encrypted, peers, options.runs)
            last_uses = {workload.dataset: workload for workload in chosen}
            for workload in chosen:
                row = report.row_of(workload, runner.measure(workload))
                results["rows"].append(row)
                if last_uses[workload.dataset] is workload:
                    runner.discard(workload.dataset)
                print(f"{workload.name}: {row['figures']['speed']:.2f} x local", file=sys.stderr)
        if network.round_trip_seconds is not None:
            results["round_trip_ms"] = round(network.round_trip_seconds * 1000, 2)
        if "scale" in suites:
            results["scale"] = scale.measure(options.build, work, network, options.shrink)
        several = pool.Bench(options.build, work, network, options.runs, options.shrink)
        results["pool"].extend(map(asdict, pool.measure(several, list(suites))))
        for name, lazily in {
            "nodes": nodes.measure(several),
            "swarm": swarm.measure(several),
            "on-demand": on_demand.measure(several),
            "writable": writable.measure(several),
            "files": many_files.measure(several),
            "sources": sources.measure(several),
            "library": library.measure(several),
            "scratch": scratch.measure(several, options.peers),
            "drain": drain.measure_speeds(several),
            "stalls": drain.measure_stalls(several),
            "rounds": drain.measure_rounds(several),
            "s3": s3.measure(several),
            "failover": failover.measure(several),
            "growth": growth.measure(several),
            "tenants": tenants.measure(several),
        }.items():
            if name in suites:
                results[name].extend(map(asdict, lazily))


def run_and_report(options: argparse.Namespace, work: Path) -> None:
    results: dict[str, Any] = {
        "rows": [],
        "scale": {},
        **{name: [] for name in report.FIGURE_TITLES},
    }
    try:
        run_suites(options, work, results)
    finally:
        print(json.dumps(results) if options.json else report.markdown(results))
        if options.save:
            (options.save / "results.json").write_text(json.dumps(results))
            (options.save / "plot.svg").write_text(plot.svg(results["rows"]))


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--dir", type=Path, default="/var/tmp", help="on the disk to measure")
    parser.add_argument("--runs", type=positive, default=5, help="to take the median of")
    parser.add_argument("--json", action="store_true", help="print every run's times as JSON")
    one = parser.add_argument_group("one shape")
    one.add_argument("--files", type=positive)
    one.add_argument("--size", type=positive, help="bytes in each file")
    one.add_argument("--readers", type=positive)
    many = parser.add_argument_group("suites")
    many.add_argument("--no-encrypt", action="store_true", help="start the pools with that")
    many.add_argument("--suite", action="append", choices=["all", *SUITES], help="may be repeated")
    many.add_argument("--skip", action="append", choices=SUITES, default=[], help="of all")
    many.add_argument("--rows", default="", metavar="REGEX", help="only reads with such a name")
    many.add_argument("--peers", action="store_true", help="add MooseFS, GlusterFS and squashfuse")
    many.add_argument("--shrink", type=positive, default=1, help="divide the sizes, for a trial")
    many.add_argument("--save", type=Path, metavar="DIR", help="for results.json and plot.svg")
    options = parser.parse_args()
    if options.suite and any(getattr(options, name) for name in basic.TARGET_SHAPE):
        parser.error("a suite has its own --files, --size and --readers")
    if not options.suite and (options.peers or options.save or options.shrink > 1):
        parser.error("--peers, --shrink and --save need a --suite")
    for name, value in basic.TARGET_SHAPE.items():
        setattr(options, name, getattr(options, name) or value)
    return options


def main() -> None:
    options = parse_options()
    if not os.access(DROP_CACHES, os.W_OK):
        sys.exit(f"A cold run needs to write {DROP_CACHES}. Run this as root.")
    for directory in [options.dir, options.save or options.dir]:
        if not directory.is_dir():
            sys.exit(f"{directory} is not a directory.")

    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    work = Path(tempfile.mkdtemp(prefix="stokefs-bench-", dir=options.dir.resolve()))
    os.environ["STOKEFS_DIR"] = str(work / "cluster")
    os.environ.pop("STOKEFS_CLUSTER", None)
    try:
        if not options.suite:
            bench = basic.Bench(options, work)
            bench.measure()
            basic.report(bench)
            return
        run_and_report(options, work)
    finally:
        shutil.rmtree(work)


if __name__ == "__main__":
    main()
