"""What an old dataset gains when a pool goes from two stores to four."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack

from machine import run
from pool import DATASETS, UNIT, Bench, Figure, Pool


def measure(bench: Bench) -> Iterator[Figure]:
    print("growth: from two stores to four", file=sys.stderr)
    chosen = {name: each for name, each in DATASETS.items() if each[1] == 4}
    with ExitStack() as stack:
        options = [*bench.network.meta_options, "--repair-after", "2"]
        pool = Pool(stack, bench.build, bench.work, bench.network, [UNIT] * 2, options)
        for data, _ in chosen.values():
            pool.stage(bench.source(data))
        began = time.perf_counter()
        pool.add_stores([UNIT] * 2)
        time.sleep(3)
        while json.loads(run(*pool.program, "status", "--json"))["rebalancing"]:
            time.sleep(0.5)
        yield Figure("Rebalancing, s", time.perf_counter() - began)
        held = [
            sum(blob.stat().st_size for blob in pool.work.glob(f"store{number}/blobs/*/*"))
            for number in range(4)
        ]
        yield Figure("Share of the data that has moved", sum(held[2:]) / sum(held), most=0.55)
        for name, (data, readers) in chosen.items():
            rate = bench.cold_rate(pool, bench.source(data), readers)
            yield Figure(f"Share of the four stores' sum: {name}", rate / 4 / UNIT, least=0.85)
    with bench.pool(*[UNIT] * 4) as pool:
        for name, (data, readers) in chosen.items():
            pool.stage(bench.source(data))
            rate = bench.cold_rate(pool, bench.source(data), readers)
            yield Figure(f"The same, if staged on four: {name}", rate / 4 / UNIT)
