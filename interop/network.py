"""What stands between attache and an agent: nginx, tinyproxy, and a relay that can fail."""

import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from calls import eventually
from harness import ENVIRONMENT, Command, free_ports


@contextmanager
def listening(command: Command, port: int, stop: int = signal.SIGKILL) -> Iterator[None]:
    """Runs `command` for the length of the block, which starts once it listens on `port`."""
    with subprocess.Popen(command, env=ENVIRONMENT) as process:

        def accepts() -> bool:
            if process.poll() is not None:
                raise AssertionError(f"{command} did not start")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            eventually(accepts)
            yield
        finally:
            process.send_signal(stop)


@contextmanager
def nginx_before(upstream: str, settings: str = "") -> Iterator[tuple[int, int]]:
    """Yields the ports for HTTP/1.1 and for gRPC. Both lead to `upstream`, a host and port."""
    port, grpc_port = free_ports(2)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nginx.conf").write_text(f"""
            daemon off; master_process off; pid pid; events {{}}
            http {{
                {" ".join(f"{kind}_temp_path .;" for kind in kinds)} access_log off;
                server {{
                    listen 127.0.0.1:{port}; {settings}
                    location / {{ proxy_pass http://{upstream}; proxy_http_version 1.1; }}
                }}
                server {{
                    listen 127.0.0.1:{grpc_port} http2; {settings}
                    location / {{ grpc_pass {upstream}; }}
                }}
            }}""")
        with listening(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"], grpc_port):
            yield port, grpc_port


@contextmanager
def tinyproxy(log: Path, *settings: str) -> Iterator[str]:
    """Yields the proxy's host and port. It writes each request line to `log`."""
    (port,) = free_ports(1)
    lines = [f"Port {port}", "Listen 127.0.0.1", f'LogFile "{log}"', "LogLevel Connect", *settings]
    log.with_suffix(".conf").write_text("\n".join(lines) + "\n")
    with listening(["tinyproxy", "-d", "-c", log.with_suffix(".conf")], port):
        yield f"127.0.0.1:{port}"


class Relay:
    """Carries TCP connections to a port of this machine, until it is told not to."""

    def __init__(self, port: int) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.sockets: list[socket.socket] = []
        self.carried = 0
        self.silenced: set[socket.socket] = set()
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def _accept(self, port: int) -> None:
        with suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                self.sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self.silenced:
                    self.carried += len(data)
                    sink.sendall(data)
            if source not in self.silenced:
                sink.shutdown(socket.SHUT_WR)

    def silence(self) -> None:
        """The open connections stay open and carry nothing more. New ones work."""
        self.silenced.update(self.sockets)

    def cut(self) -> None:
        for one in self.sockets:
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.sockets.append(self.listener)
        self.cut()
        for one in self.sockets:
            one.close()
