"""Runs commands during the fault run, and lets none fail unless a fault has provoked it."""

import math
import time

from harness import wait_until

from faults.window import Window

NO_META = "timed out waiting for the metadata service"

# A command waits 5 s for its first answer, and a minute for later ones, which no fault outlasts.
QUICK_SECONDS = 30
SLOW_SECONDS = 15
NOTICE_SECONDS = 5  # The service may count a store as down only after the fault has ended.


class Commands:
    def __init__(self, site, counts):
        self.site, self.counts = site, counts
        self.meta_outage = Window()
        self.pool_outage = Window()  # The service may count fewer stores than a stage needs.
        self.running = {}  # When each process began.
        self.is_aborted = False

    def finish(self, process, began):
        """Its output, or None if it failed with the message that a fault calls for."""
        self.running[process] = began
        assert not self.is_aborted
        printed, complaint = process.communicate(timeout=240)
        del self.running[process]
        if process.returncode == 0:
            return printed.strip()
        gave_up_at_once = time.monotonic() - began < QUICK_SECONDS
        is_excused = process.returncode == 1 and (
            (self.meta_outage.was_open_since(began) and gave_up_at_once and NO_META in complaint)
            or (
                self.pool_outage.was_open_since(began - NOTICE_SECONDS)
                and "replicas need" in complaint
            )
        )
        assert is_excused, f"{process.args} ended with {process.returncode}:\n{complaint}"
        self.counts["commands that a fault failed"] += 1
        return None

    def let_slow_ones_finish(self):
        """On a slow machine, faults in a row could keep the pool from ever being ready for one."""

        def is_none_slow():
            earliest = min(self.running.copy().values(), default=math.inf)
            return time.monotonic() - earliest < SLOW_SECONDS

        wait_until(is_none_slow, 240)

    def abort(self):
        self.is_aborted = True
        for process in self.running.copy():
            process.kill()

    def attempt(self, *words):
        began = time.monotonic()
        return self.finish(self.site.start(*words), began)

    def repeat(self, *words):
        while (printed := self.attempt(*words)) is None:
            time.sleep(0.1)
        return printed
