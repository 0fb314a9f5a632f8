"""A PostgreSQL server of a test's own, and PgBouncer in front of it, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from calls import eventually
from harness import free_ports, output_of, run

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
    def holding(self, statement: str) -> Iterator[None]:
        """Keeps a transaction open that has run `statement`."""
        command = ["psql", "-qAt", self.url]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as psql:
            if not (psql.stdin and psql.stdout):
                raise AssertionError("psql has no pipes")
            psql.stdin.write(f"BEGIN; {statement}; SELECT 'held';\n".encode())
            psql.stdin.flush()
            if b"held\n" not in psql.stdout:
                raise AssertionError(f"{statement} failed")
            yield

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Stops the server's processes, which keeps its connections open and silent."""
        main = Path(self.folder, "data/postmaster.pid").read_text().split()[0]
        os.kill(int(main), signal.SIGSTOP)
        children = output_of(["pgrep", "-P", main]).split()
        send_signal(children, signal.SIGSTOP)
        try:
            yield
        finally:
            send_signal([main, *children], signal.SIGCONT)


def send_signal(processes: list[str], number: signal.Signals) -> None:
    for process in processes:
        with suppress(ProcessLookupError):
            os.kill(int(process), number)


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


@contextmanager
def running_pooler(server: Postgres) -> Iterator[str]:
    """Yields the URL of a PgBouncer in transaction mode, with fewer connections than clients."""
    (port,) = free_ports(1)
    settings = Path(server.folder, "pgbouncer.ini")
    settings.write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={server.port} user=attache\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\ndefault_pool_size = 4\n"
        "server_round_robin = 1\nserver_login_retry = 1\n"
    )
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or "pgbouncer"
    url = f"postgres://attache@127.0.0.1:{port}/postgres"
    with subprocess.Popen([program, "-q", settings], user=USER) as pooler:
        try:
            eventually(lambda: run(["psql", url, "-c", "SELECT"]).returncode == 0)
            yield url
        finally:
            pooler.kill()
