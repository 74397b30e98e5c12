"""The fault run's volume: nodes write to it and check each other, and a drainer follows them."""

import signal
import threading
import time

from disks import Disk
from harness import MIB, comes_true, is_running, wait_until
from trees import names_in

from faults.writer import LEDGERS, STRIPE_BYTES, Writer

WRITERS = 3


class Volume:
    def __init__(self, run):
        self.run, self.site = run, run.site
        self.disk = Disk(self.site, "durable", 512 * MIB)
        self.target = self.disk.point / "target"
        self.target_lock = threading.Lock()  # Its disk cannot be unmounted while it is in use.
        self.site.run("scratch", "create", "vol", "--drain-to", self.target, "--drain-deletes")
        self.writers = [Writer(run, number) for number in range(WRITERS)]
        (self.writers[0].mount / "stripes").write_bytes(bytes(WRITERS * STRIPE_BYTES))
        for ledger in LEDGERS:
            (self.writers[0].mount / ledger).touch()
        self.log = self.site.root / "drain.log"
        self.start_drainer()

    def had_death_since(self, moment):
        return any(writer.worker_death.was_open_since(moment) for writer in self.writers)

    def write(self, writer):
        """After each fault another node checks all that this one has been promised. The last
        writer also waits for the drain, and checks the target."""
        checked_after = None
        while not self.run.is_over.wait(writer.dice.uniform(0, 0.1)):
            if checked_after != self.run.faults_done:
                checked_after = self.run.faults_done
                other = self.writers[(writer.number + 1) % WRITERS].mount
                writer.check(other)
                writer.check_shared(other)
                if writer is self.writers[-1]:
                    self.check_target(writer)
            writer.take_step()

    def check_target(self, writer):
        with self.target_lock:
            self.run.commands.repeat("drain", "vol", "--wait")
            writer.check(self.target)
        self.run.counts["checks of the target"] += 1

    def start_drainer(self):
        with self.log.open("a") as log:
            self.drainer = self.site.start("drain", "vol", "--follow", stdout=log, stderr=log)

    def check_alive(self):
        assert is_running(self.drainer), f"the drainer has ended with {self.drainer.returncode}"

    def end_drainer(self):
        self.drainer.kill()
        assert self.drainer.wait() == -signal.SIGKILL, "the drainer had ended by itself"

    def is_draining(self):
        drainer = self.site.volume_state()["drainer"]
        return drainer is not None and drainer["pid"] == self.drainer.pid

    def is_soon_draining(self):
        """A new one waits for its predecessor's lease to lapse."""
        return comes_true(self.is_draining, 10)

    def kill_drainer(self):
        if not self.is_soon_draining():
            return False
        self.end_drainer()
        self.start_drainer()
        return True

    def cut_target_s_power(self):
        with self.target_lock:
            if not self.is_soon_draining():
                return False
            self.drainer.send_signal(signal.SIGSTOP)
            self.disk.fail()
            self.end_drainer()
            self.disk.remount()
            self.start_drainer()
        return True

    def fill_target(self, seconds):
        self.disk.fill(leaving=0)
        hurrying = self.site.start("drain", "vol", "--wait")  # Else the next round may be far off.
        time.sleep(seconds)
        was_felt = comes_true(lambda: "No space" in str(self.site.volume_state()["drain_error"]), 5)
        self.disk.free()
        hurrying.kill()
        return was_felt

    def check_the_end(self):
        for writer in self.writers:
            writer.close_log()
            # A file whose mount died is drained once it is written and closed again.
            writer.write_stripe()
            for ledger in LEDGERS:
                writer.add_record(ledger)
        wait_until(self.is_draining)
        self.writers[0].write("last", None)  # Its round clears away what killed ones have left.
        self.site.run("drain", "vol", "--wait")
        for place in [*(writer.mount for writer in self.writers), self.target]:
            expected = {"stripes", *LEDGERS, *(writer.name for writer in self.writers)}
            assert set(names_in(place)) == expected
            for writer in self.writers:
                writer.check(place)
                writer.check_shared(place)
        status = self.site.json("drain", "vol", "--status")
        facts = ["safe", "undrained_files", "unclosed_files", "drain_error"]
        assert [status[each] for each in facts] == [True, 0, 0, None]
        self.drainer.terminate()
        assert self.drainer.wait(30) == 0
