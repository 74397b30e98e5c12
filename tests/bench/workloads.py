"""What the suites read, how, and the targets."""

from dataclasses import dataclass, field
from typing import Any

from machine import GIB, KIB, MIB, Dataset, Photographs, Shards

SMALL = Dataset("small", 100_000, 4 * KIB)
FEWER_SMALL = Dataset("fewer-small", 20_000, 4 * KIB)  # Over the slow link the peers need it.
FLAT = Dataset("flat", 100_000, 4 * KIB, files_per_folder=100_000)
IMAGES = Dataset("images", 12_000, 110 * KIB)
MEDIUM = Dataset("medium", 400, 3 * MIB)
LARGE = Dataset("large", 8, 140 * MIB)
MANY_LARGE = Dataset("many-large", 16, 140 * MIB)
PHOTOGRAPHS = Photographs("photographs", 2000, 110 * KIB, files_per_folder=100)
TAR_SHARDS = Shards("tar-shards", 32, 140 * MIB)
PER_PROCESS = Dataset("per-process", 4, 512 * MIB)
SINGLE = Dataset("single", 1, 2 * GIB)
MANY_OPEN = Dataset("many-open", 1000, 2 * MIB)

# Sizes, batches, compute times and readers are those of MLPerf Storage's configurations for one
# H100 (RetinaNet: B200). The sizes do not vary, nothing is decoded, and there are far fewer files.
UNET3D = Dataset("unet3d", 28, 146_600_628)
COSMOFLOW = Dataset("cosmoflow", 600, 2_828_486)
RETINANET = Dataset("retinanet", 1440, 322_957)


@dataclass(frozen=True)
class Workload:
    suite: str
    name: str
    dataset: Dataset
    pattern: str = "epoch"  # With its settings, as reader.cpp or python_reader.py has them.
    settings: dict[str, int] = field(default_factory=dict)
    targets: dict[str, float] = field(default_factory=dict)  # By figure, as in report.py.
    has_peers: bool = False
    is_far: bool = False
    epoch: int = 1  # The one that is timed. Those before it warm the cache.
    is_encrypted: bool = False  # Even with --no-encrypt.
    intercepts: bool = False  # The mount is that of `run --intercept`.
    has_plan: bool = False  # On StokeFS; for an epoch.
    times_memory: int | None = None  # The dataset's size over what reader and mount may use.
    loops: int | None = None  # Of the mount; by default, as the load warrants.
    mount_memory: int | None = None
    cache_share: float | None = None  # Of the dataset. One epoch fills it before the runs.
    plain: dict[str, int] | None = None  # Other settings to time on StokeFS, in the same turns.


SMALL_TARGETS = {"speed": 2.0, "lead": 15.0}
LARGE_TARGETS = {"speed": 0.65}
RANDOM_PAGES = {"block": 4 * KIB, "count": 10_000}
STREAMS: dict[str, dict[str, Any]] = {
    "": {"targets": {"speed": 1}, "has_peers": True},
    ", two loops": {"targets": {"thread": 0.6}, "loops": 2},
    ", intercepted": {"targets": {"speed": 1.3}, "intercepts": True},
    ", encrypted": {"targets": {"speed": 0.75}, "is_encrypted": True},
    ", encrypted and intercepted": {"is_encrypted": True, "intercepts": True},
}
UNET3D_STEPS = {"batch": 7, "compute_us": 323_000}

WORKLOADS = [
    *(
        Workload(
            "shapes",
            f"4 KiB files, {readers} reader{'s' if readers > 1 else ''}",
            SMALL,
            settings={"readers": readers},
            targets=SMALL_TARGETS,
            has_peers=True,
        )
        for readers in [1, 4, 16]
    ),
    Workload("shapes", "110 KiB files", IMAGES, targets={"speed": 1, "lead": 4}, has_peers=True),
    Workload("shapes", "3 MiB files", MEDIUM, targets=LARGE_TARGETS, has_peers=True),
    Workload("shapes", "140 MiB files", LARGE, targets=LARGE_TARGETS, has_peers=True),
    Workload("shapes", "3 MiB files, warm", MEDIUM, targets={"speed": 0.9}, epoch=2),
    Workload("shapes", "140 MiB files, warm", LARGE, targets={"speed": 0.9}, epoch=2),
    Workload("shapes", "3 MiB files, third epoch", MEDIUM, targets={"speed": 0.9}, epoch=3),
    Workload("shapes", "140 MiB files, third epoch", LARGE, targets={"speed": 0.9}, epoch=3),
    Workload("shapes", "140 MiB files, O_DIRECT", LARGE, settings={"direct": 1}),
    *(
        Workload("streams", f"140 MiB files, 5 x memory{words}", MANY_LARGE, times_memory=5, **way)
        for words, way in STREAMS.items()
    ),
    *(
        Workload(
            "python",
            f"Python, {data.file_bytes // KIB} KiB files, {'warm' if is_warm else 'cold'}"
            + (", intercepted" if intercepts else ""),
            data,
            "python",
            targets={"speed": 0.9 if is_warm else cold_target} if intercepts else {},
            epoch=2 if is_warm else 1,
            intercepts=intercepts,
        )
        for data, cold_target in [(SMALL, 2), (IMAGES, 1)]
        for intercepts in [False, True]
        for is_warm in [False, True]
    ),
    Workload("python", "DataLoader on ImageFolder", PHOTOGRAPHS, "image_folder"),
    *(
        Workload(
            "webdataset",
            "DataLoader on WebDataset, 5 x memory" + (", intercepted" if intercepts else ""),
            TAR_SHARDS,
            "web_dataset",
            times_memory=5,
            intercepts=intercepts,
        )
        for intercepts in [False, True]
    ),
    Workload("ior", "IOR-shaped, a file each", PER_PROCESS),
    Workload("ior", "IOR-shaped, one shared file", SINGLE, "parts", targets=LARGE_TARGETS),
    Workload(
        "mmap",
        "2 GiB file, mmap, 8 threads",
        SINGLE,
        "parts",
        {"readers": 8, "mmap": 1},
        {"time_against": 1.5},
        plain={"readers": 1},
    ),
    Workload("random", "Random 4 KiB, pread", LARGE, "random", RANDOM_PAGES, {"fetched": 4}),
    Workload(
        "random",
        "Random 4 KiB, MADV_RANDOM",
        LARGE,
        "random",
        {**RANDOM_PAGES, "mmap": 1, "advise": 1},
        {"fetched": 4},
    ),
    Workload(
        "pressure",
        "Random 16 KiB, mmap, 5 x memory",
        LARGE,
        "random",
        {"block": 16 * KIB, "count": 20_000, "mmap": 1},
        {"speed": 0.7, "unasked_mib": 0},
        times_memory=5,
    ),
    Workload(
        "pressure",
        "110 KiB files, 5 x memory",
        IMAGES,
        targets={"speed": 0.7, "fetched": 1.3},
        times_memory=5,
    ),
    Workload(
        "plans",
        "Plan, 110 KiB files, 5 x memory",
        IMAGES,
        targets={"speed": 0.9, "fetched": 1.1},
        times_memory=5,
        has_plan=True,
    ),
    *(
        Workload(
            "plans",
            f"Plan, one rank of 8, {data.file_bytes // KIB} KiB files",
            data,
            settings={"count": data.files // 8},
            targets={"fetched": 1.2},
            has_plan=True,
        )
        for data in [IMAGES, SMALL]
    ),
    Workload("plans", "Plan, 4 KiB files", SMALL, has_plan=True),
    Workload(
        "plans",
        "Plan, 110 KiB files, 5 x memory, 1 ms away",
        IMAGES,
        is_far=True,
        times_memory=5,
        has_plan=True,
    ),
    Workload("plans", "The same with no plan", IMAGES, is_far=True, times_memory=5),
    Workload("mdtest", "List, read 10 files", SMALL, "epoch", {"count": 10}, {"fetched_mib": 1}),
    Workload("mdtest", "mdtest-shaped stat, tree", SMALL, "stat"),
    Workload("mdtest", "mdtest-shaped stat, flat", FLAT, "stat"),
    Workload("mdtest", "mdtest-shaped read, flat", FLAT),
    Workload("staging", "Staging 110 KiB files", IMAGES, "stage", targets={"speed": 0.8}),
    Workload("staging", "Staging 140 MiB files", LARGE, "stage", targets={"speed": 0.8}),
    Workload("mlperf", "MLPerf-shaped UNet3D", UNET3D, "train", UNET3D_STEPS, {"busy": 0.85}),
    *(
        Workload(
            "mlperf",
            "MLPerf-shaped UNet3D, 5 x memory" + (", intercepted" if intercepts else ""),
            UNET3D,
            "train",
            UNET3D_STEPS,
            {"busy": 0.85},
            times_memory=5,
            intercepts=intercepts,
        )
        for intercepts in [False, True]
    ),
    Workload("mlperf", "MLPerf-shaped CosmoFlow", COSMOFLOW, "train", {"compute_us": 3500}),
    Workload(
        "mlperf",
        "MLPerf-shaped RetinaNet",
        RETINANET,
        "train",
        {"batch": 24, "compute_us": 47_550, "readers": 8},
    ),
    Workload("far", "4 KiB files, 1 ms away", FEWER_SMALL, has_peers=True, is_far=True),
    Workload("far", "110 KiB files, 1 ms away", IMAGES, has_peers=True, is_far=True),
    Workload("far", "140 MiB files, 1 ms away", LARGE, has_peers=True, is_far=True),
    Workload(
        "cache", "110 KiB files, 1 ms away, half cached", IMAGES, is_far=True, cache_share=0.5
    ),
    Workload("cache", "110 KiB files, 1 ms away, all cached", IMAGES, is_far=True, cache_share=1.1),
    Workload(
        "memory",
        "1,000 open files, 64 readers, --memory 256M",
        MANY_OPEN,
        "interleave",
        {"readers": 64, "block": 256 * KIB},
        {"resident_mib": 256},
        mount_memory=256 * MIB,
    ),
    Workload(
        "memory",
        "The same, half cached",
        MANY_OPEN,
        "interleave",
        {"readers": 64, "block": 256 * KIB},
        {"resident_mib": 256},
        mount_memory=256 * MIB,
        cache_share=0.5,
    ),
]
