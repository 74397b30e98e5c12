"""The seeded fault run: every byte returned is right, and nothing acknowledged is lost.

The seed fixes the data and the order, targets and lengths of the faults, but not how they fall
among the processes' own steps. planted_bugs.py shows that it can fail.
"""

import random

import pytest
from faults.failover import FailoverRun
from faults.run import WORK, Run


@pytest.mark.slow
@pytest.mark.parametrize("traffic", ["plain", "tls"])
def test_seeded_faults_give_no_wrong_byte_and_lose_nothing(site, pytestconfig, traffic):
    seed, seconds = pytestconfig.getoption("--seed", None), pytestconfig.getoption("--seconds")
    seed = random.SystemRandom().getrandbits(32) if seed is None else seed
    print(f"To repeat this run: tests/run faults -k {traffic} --seed {seed} --seconds {seconds}")
    run = Run(site, f"{seed} {traffic}", encrypts=traffic == "tls")
    run.work_under_faults(seconds)
    print(f"Faults that took effect: {dict(run.effects)}\nWork: {dict(run.counts)}")
    assert [name for name in run.faults() if not run.effects[name]] == []
    assert [name for name in WORK if not run.counts[name]] == []
    run.check_the_end()


@pytest.mark.alone  # Its services and etcd take a busy machine for a dead one.
def test_no_job_notices_a_failover_and_nothing_is_lost(site, pytestconfig):
    seed, failovers = pytestconfig.getoption("--seed", None), pytestconfig.getoption("--failovers")
    seed = random.SystemRandom().getrandbits(32) if seed is None else seed
    print(f"To repeat this run: tests/run failover --seed {seed} --failovers {failovers}")
    run = FailoverRun(site, seed, failovers)
    run.work_under_faults(0)
    print(f"Failovers: {dict(run.effects)}\nWork: {dict(run.counts)}")
    print(f"The slowest takeover took {max(run.takeover_seconds):.1f} s")
    assert sum(run.effects.values()) == failovers
    run.check_the_end()
