"""Runs commands during the fault run, and lets none fail unless a fault has provoked it."""

import time

from faults.window import Window


class Commands:
    def __init__(self, site, counts):
        self.site, self.counts = site, counts
        self.meta_outage = Window()
        self.pool_outage = Window()  # With fewer stores than a stage's replicas.
        self.running = set()
        self.is_aborted = False

    def finish(self, process, began):
        """Its output, or None if it failed with the message that a fault calls for."""
        self.running.add(process)
        assert not self.is_aborted
        printed, complaint = process.communicate(timeout=240)
        self.running.remove(process)
        if process.returncode == 0:
            return printed.strip()
        excuses = {self.meta_outage: "timed out", self.pool_outage: "replicas need"}
        is_excused = process.returncode == 1 and any(
            window.was_open_since(began) and words in complaint for window, words in excuses.items()
        )
        assert is_excused, f"{process.args} ended with {process.returncode}:\n{complaint}"
        self.counts["commands that a fault failed"] += 1
        return None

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
