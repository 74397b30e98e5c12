"""Turns samples into figures, and figures into Markdown tables."""

from collections.abc import Iterable
from dataclasses import asdict
from statistics import median
from typing import Any

from machine import GIB, MIB
from scale import BELOW
from suites import Sample, Samples
from workloads import Workload

NETWORKED = ("MooseFS", "GlusterFS")
PEERS = (*NETWORKED, "squashfuse")
AT_LEAST = ("speed", "lead", "busy")  # Every other target is a most.
WORDING = {
    "speed": "{:.2f} x local",
    "lead": "{:.1f} x best networked peer",
    "busy": "{:.2f} of the local share",
    "thread": "{:.2f} of the mount in one thread",
    "time_against": "{:.2f} x the time of a plain read",
    "fetched": "{:.2f} bytes fetched a byte",
    "fetched_mib": "{:.2f} MiB fetched",
    "unasked_mib": "{:.1f} MiB beyond the kernel's asks",
    "resident_mib": "{:.0f} MiB resident",
}

Row = dict[str, Any]


def summary_of(samples: list[Sample]) -> dict[str, Any]:
    names = [name for name in asdict(samples[0]) if name != "counters"]
    medians = {name: median(getattr(sample, name) for sample in samples) for name in names}
    return {**medians, "samples": [asdict(sample) for sample in samples]}


def row_of(workload: Workload, samples: Samples) -> Row:
    sides = {name: summary_of(each) for name, each in samples.items()}
    local, ours, runs = sides["local"], sides["StokeFS"], samples["StokeFS"]
    figures = {
        "speed": local["seconds"] / ours["seconds"],
        "best_runs": min(run.seconds for run in samples["local"]) / min(r.seconds for r in runs),
        "thread": ours["busiest_thread"],
        "busy": ours["utilisation"] / max(local["utilisation"], 0.01),
    }
    if networked := [sides[name]["seconds"] for name in NETWORKED if name in sides]:
        figures["lead"] = min(networked) / ours["seconds"]
    if "plain" in sides:
        figures["time_against"] = ours["seconds"] / sides["plain"]["seconds"]
    if runs[0].counters:  # Counts do not drift, so the worst run stands.
        counters = [run.counters for run in runs]
        fetched = max(each["bytes_fetched"] for each in counters)
        unasked = max(each["bytes_fetched"] - each["bytes_requested"] for each in counters)
        figures["fetched"] = fetched / max(ours["bytes"], 1)
        figures["fetched_mib"] = fetched / MIB
        figures["unasked_mib"] = max(unasked, 0) / MIB
        figures["resident_mib"] = max(run.client_peak_bytes for run in runs) / MIB
        if workload.cache_share is not None:
            figures["hits"] = min(
                each["cache_hit_bytes"] / (each["cache_hit_bytes"] + each["bytes_fetched"])
                for each in counters
            )
    targets = {
        name: {
            "target": target,
            "met": figures[name] >= target if name in AT_LEAST else figures[name] <= target,
        }
        for name, target in workload.targets.items()
        if name in figures
    }
    return {
        "suite": workload.suite,
        "workload": workload.name,
        "pattern": workload.pattern,
        "figures": figures,
        "targets": targets,
        "sides": sides,
    }


def rate_of(row: Row, name: str) -> str:
    side = row["sides"].get(name)
    if side is None:
        return ""
    if row["pattern"] == "train":
        return f"{side['utilisation']:.0%} busy"
    if side["files"] > 100 and side["bytes"] < side["files"] * MIB:
        return f"{side['files'] / side['seconds']:,.0f} files/s"
    if side["bytes"] < MIB:
        return f"{side['seconds']:.2f} s"
    return f"{side['bytes'] / side['seconds'] / MIB:,.0f} MiB/s"


def verdicts_of(row: Row) -> str:
    said = [
        WORDING[name].format(row["figures"][name])
        + (f": met ({each['target']:g})" if each["met"] else f": **missed** ({each['target']:g})")
        for name, each in row["targets"].items()
    ]
    if "hits" in row["figures"]:
        said.append(f"{row['figures']['hits']:.1%} hits")
    return "; ".join(said)


def table(lines: Iterable[list[str]]) -> str:
    head, *body = lines
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [head, ["---"] * len(head), *body])


def speed_table(rows: list[Row]) -> str:
    peers = [name for name in PEERS if any(name in row["sides"] for row in rows)]
    lines = [["Workload", "Local", "StokeFS", *peers, "Ratio", "Of best runs", "Result (target)"]]
    for row in rows:
        rates = [rate_of(row, name) for name in ["local", "StokeFS", *peers]]
        ratios = [f"{row['figures'][name]:.2f}" for name in ["speed", "best_runs"]]
        lines.append([row["workload"], *rates, *ratios, verdicts_of(row)])
    return table(lines)


def cost_of(side: dict[str, Any] | None, clock: str) -> str:
    if side is None:
        return ""
    per_gib = f"{side[clock] / side['bytes'] * GIB:.2f}"
    return f"{per_gib}, {side[clock] / side['files'] * 1000:.3g}" if side["files"] else per_gib


def cpu_table(rows: list[Row]) -> str:
    peers = [name for name in PEERS if any(name in row["sides"] for row in rows)]
    columns = {
        "Local, machine": ("local", "machine_cpu"),
        "StokeFS, machine": ("StokeFS", "machine_cpu"),
        "StokeFS, mount": ("StokeFS", "client_cpu"),
        "StokeFS, servers": ("StokeFS", "server_cpu"),
    }
    for name in peers:
        columns[f"{name}, mount"] = (name, "client_cpu")
        if name in NETWORKED:
            columns[f"{name}, servers"] = (name, "server_cpu")
    lines = [["CPU s a GiB, and a 1,000 files", *columns]]
    for row in rows:
        costs = [cost_of(row["sides"].get(name), clock) for name, clock in columns.values()]
        lines.append([row["workload"], *costs])
    return table(lines)


def number_of(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def scale_table(sizes: dict[Any, dict[str, float]]) -> str:
    lines = [["Scale", *(f"{int(files):,} files" for files in sizes), "Target"]]
    for name in next(iter(sizes.values())):
        values = [figures[name] for figures in sizes.values()]
        verdict = ""
        if name in BELOW:
            verdict = f"{'met' if max(values) <= BELOW[name] else '**missed**'} ({BELOW[name]})"
        lines.append([name, *map(number_of, values), verdict])
    return table(lines)


FIGURE_TITLES = {
    "pool": "Several stores",
    "nodes": "A job of many nodes",
    "swarm": "Nodes that feed each other",
    "sources": "Archives, and staging again",
    "library": "The library, with no mount",
    "scratch": "Scratch volumes",
    "drain": "Draining",
    "stalls": "Deep folders",
    "rounds": "A small round",
    "s3": "S3",
    "tenants": "Tenants",
    "on-demand": "Staging on demand",
    "writable": "Writing beside a dataset",
    "files": "Very many files",
    "failover": "Metadata failover",
    "growth": "Adding stores",
}


def figure_table(title: str, figures: list[dict[str, Any]]) -> str:
    lines = [[title, "Figure", "Target"]]
    for figure in figures:
        value, least, most = figure["value"], figure["least"], figure["most"]
        verdict = ""
        if least is not None or most is not None:
            is_met = value >= least if most is None else value <= most
            verdict = f"{'met' if is_met else '**missed**'} ({least if most is None else most})"
        lines.append([figure["name"], number_of(value), verdict])
    return table(lines)


def markdown(results: dict[str, Any]) -> str:
    rows = results["rows"]
    tables = ("rows", "scale", *FIGURE_TITLES)
    setting = {name: value for name, value in results.items() if name not in tables}
    parts = [", ".join(f"{name} {value}" for name, value in setting.items()) + "\n"]
    for has_plans in [False, True]:
        if chosen := [row for row in rows if (row["suite"] == "plans") == has_plans]:
            parts.append(speed_table(chosen))
    if costed := [row for row in rows if row["suite"] in ("shapes", "streams", "ior")]:
        parts.append(cpu_table(costed))
    if results["scale"]:
        parts.append(scale_table(results["scale"]))
    for name, title in FIGURE_TITLES.items():
        if results[name]:
            parts.append(figure_table(title, results[name]))
    return "\n".join(parts)
