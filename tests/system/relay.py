"""Stands between a daemon and its clients, and can lose its replies, make them late, or look on."""

import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress
from unittest import mock


class Relay:
    def __init__(self, site, address="127.0.0.1"):
        self.listener = socket.create_server((address, 0))
        # Bound and never listening, so that the port stays the daemon's while it is dead.
        self.reservation = socket.socket()
        self.reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reservation.bind(("127.0.0.1", 0))
        self.losing_until = self.late_until = 0
        self.counts = Counter()  # Of the pieces of requests, and of replies that were lost or late.
        self.open_connections = set()
        self.look = lambda data: data  # Gets all that passes, and gives what is to go on.
        threading.Thread(target=self.accept, daemon=True).start()
        site.cleanups.append(self.close)
        # With vfork, no thread runs until the child has closed its files. One of those may be on a
        # mount that waits for this relay.
        if getattr(subprocess, "_USE_VFORK", False):
            forking = mock.patch.object(subprocess, "_USE_VFORK", False)
            forking.start()
            site.cleanups.append(forking.stop)

    def options(self):
        """For the daemon."""
        inner, (address, outer) = self.reservation.getsockname()[1], self.listener.getsockname()
        return ["--listen", f"127.0.0.1:{inner}", "--advertise", f"{address}:{outer}"]

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()
        self.reservation.close()

    def accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def serve(self, client):
        inner = self.reservation.getsockname()
        with suppress(OSError), client, socket.create_connection(inner) as server:
            requests = threading.Thread(target=self.carry, args=[client, server], daemon=True)
            requests.start()
            self.open_connections.add(client)
            self.carry(server, client, are_replies=True)
            self.open_connections.remove(client)
            requests.join()

    def carry(self, origin, target, are_replies=False):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := origin.recv(1 << 20):
                if not are_replies:
                    self.counts["requests"] += 1
                elif time.monotonic() < self.losing_until:
                    self.counts["lost"] += 1
                    break
                elif time.monotonic() < self.late_until:
                    self.counts["late"] += 1
                    time.sleep(max(0, self.late_until - time.monotonic()))
                target.sendall(self.look(data))
        for end in [origin, target]:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
