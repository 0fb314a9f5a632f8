"""A PostgreSQL server of a test's own, on loopback."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from harness import free_ports, output_of

# PostgreSQL refuses to run as root.
USER = "postgres" if os.geteuid() == 0 else None


class Postgres:
    def __init__(self, folder: str) -> None:
        self.folder, (self.port,) = folder, free_ports(1)
        self.url = f"postgres://attache@127.0.0.1:{self.port}/postgres"

    def run(self, program: str, *arguments: str) -> None:
        """`pg_config` says where the programs are."""
        command = [f"{output_of(['pg_config', '--bindir']).strip()}/{program}", *arguments]
        subprocess.run(command, cwd=self.folder, user=USER, check=True, stdout=subprocess.DEVNULL)

    def start(self) -> None:
        options = f"-h 127.0.0.1 -p {self.port} -k '' -F"
        self.run("pg_ctl", "-D", "data", "start", "-w", "-l", "log", "-o", options)

    def crash(self) -> None:
        self.run("pg_ctl", "-D", "data", "stop", "-m", "immediate")


@contextmanager
def running_postgres() -> Iterator[Postgres]:
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        if USER:
            shutil.chown(folder, USER)
        server = Postgres(folder)
        server.run("initdb", "--no-sync", "--no-locale", "-EUTF8", "-Uattache", "-Atrust", "data")
        server.start()
        try:
            yield server
        finally:
            server.crash()
