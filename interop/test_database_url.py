"""The database URL and the PG* variables, read by attache and by psql, with TLS."""

import os
import shutil
import socket
import subprocess
from pathlib import Path
from uuid import uuid4

import pytest

from harness import ENVIRONMENT, RUN_SECONDS, free_ports, output_of
from postgres import USER, running_postgres

PASSWORD = "p@:/ w'"
ACCESS = """
local all all trust
host all attache 127.0.0.1/32 trust
host all ann 127.0.0.1/32 scram-sha-256
hostssl all tls 127.0.0.1/32 trust
hostnossl all plain 127.0.0.1/32 trust
hostssl all cert 127.0.0.1/32 cert
"""
NEW_KEY = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")


def self_signed(folder, name, subject):
    files = ("-keyout", folder / f"{name}.key", "-out", folder / f"{name}.crt")
    output_of(["openssl", "req", "-x509", *NEW_KEY, "-subj", f"/CN={subject}", *files])


def issue(folder, name, subject, extension=None):
    """Without an extension, OpenSSL before 3.2 makes a certificate of version 1."""
    request, extensions = folder / "request", folder / "extensions"
    files = ("-keyout", folder / f"{name}.key", "-out", request)
    output_of(["openssl", "req", "-new", *NEW_KEY, "-subj", f"/CN={subject}", *files])
    extensions.write_text(extension or "")
    command = ["openssl", "x509", "-req", "-in", request, "-out", folder / f"{name}.crt"]
    command += ["-CA", folder / "ca.crt", "-CAkey", folder / "ca.key"]
    output_of(command + (["-extfile", extensions] if extension else []))


def revocation_list(folder, name, *revoked):
    (folder / "index").write_text("")
    (folder / "number").write_text("01\n")
    (folder / "ca.cnf").write_text(
        f"[ca]\ndefault_ca=own\n[own]\ndatabase={folder}/index\ncrlnumber={folder}/number\n"
        "default_md=sha256\ndefault_crl_days=2\n"
    )
    ca = ["openssl", "ca", "-config", folder / "ca.cnf", "-cert", folder / "ca.crt"]
    ca += ["-keyfile", folder / "ca.key"]
    for certificate in revoked:
        output_of([*ca, "-revoke", folder / certificate])
    output_of([*ca, "-gencrl", "-out", folder / name])


class Site:
    def __init__(self, attache, server, files, hanging):
        self.attache, self.server, self.files = attache, server, files
        self.names = {"port": server.port, "socket": server.folder, "hanging": hanging}
        self.names["closed"] = free_ports(1)[0]

    def present(self, name):
        """Restarts the server with this certificate."""
        self.server.crash()
        for source, target in [(f"{name}.crt", "server.crt"), (f"{name}.key", "server.key")]:
            copy = shutil.copy(self.files / source, Path(self.server.folder, "data", target))
            if USER:
                shutil.chown(copy, USER)
        options = f"-h 127.0.0.1 -p {self.server.port} -k {self.server.folder} -F"
        self.server.run("pg_ctl", "-D", "data", "start", "-w", "-l", "log", "-o", options)

    def outcome(self, command, url, variables):
        """How the server saw the login, or None, and what the program said."""
        name = uuid4().hex
        environment = {key: it for key, it in ENVIRONMENT.items() if not key.startswith("PG")}
        # The defaults too lead to the test's own server and files.
        environment |= {"PGHOST": "127.0.0.1", "PGPORT": str(self.server.port)}
        environment |= {"PGUSER": "attache", "PGDATABASE": "postgres", "PGAPPNAME": name}
        environment |= {"HOME": str(self.files), "PGGSSENCMODE": "disable"}
        environment |= {key: it.format(**self.names) for key, it in variables.items()}
        environment["HOME"] = str(self.files / environment["HOME"])
        result = subprocess.run(
            [*command, url.format(**self.names)],
            env=environment,
            cwd=self.files,
            capture_output=True,
            text=True,
            timeout=RUN_SECONDS,
            check=False,
        )
        log = Path(self.server.folder, "log").read_text().splitlines()
        logins = [line for line in log if "connection authorized" in line and name in line]
        if result.returncode != 0:
            return None, result.stderr
        words = logins[0].split()
        fields = dict(word.split("=", 1) for word in words if "=" in word)
        security = fields.get("(protocol", "clear").rstrip(",")
        return f"{fields['user']} {fields['database']} {security}", result.stderr

    def of_attache(self, url, variables):
        """Moving an empty store is the shortest command that opens the database."""
        command = [self.attache.binary, "store", "move", "--data", self.files / "store", "--to"]
        return self.outcome(command, url, variables)

    def check(self, url, variables, expected):
        psql = [f"{output_of(['pg_config', '--bindir']).strip()}/psql", "-Xw", "-c", "SELECT 1"]
        theirs, ours = self.outcome(psql, url, variables), self.of_attache(url, variables)
        assert (theirs[0], ours[0]) == (expected, expected), (theirs[1], ours[1])
        assert "w'" not in ours[1]


@pytest.fixture(scope="module")
def site(attache, tmp_path_factory):
    files = tmp_path_factory.mktemp("files")
    for name, subject in [("ca", "test"), ("other", "other"), ("own", "db.test")]:
        self_signed(files, name, subject)
    issue(files, "server", "unused.test", "subjectAltName=DNS:db.test")
    issue(files, "common", "db.test", "keyUsage=digitalSignature")
    issue(files, "first", "db.test")
    issue(files, "client", "cert")
    revocation_list(files, "none.crl")
    revocation_list(files, "server.crl", "server.crt")
    (files / "home/.postgresql").mkdir(parents=True)
    for source, target in [
        ("ca.crt", "root.crt"),
        ("client.crt", "postgresql.crt"),
        ("client.key", "postgresql.key"),
    ]:
        shutil.copy(files / source, files / "home/.postgresql" / target)
    (files / "home/.pg_service.conf").write_text("[prod]\nuser=tls\nsslmode=require\n")
    (files / "store").mkdir()
    (files / "store/attache.db").touch()
    with running_postgres() as server, socket.create_server(("127.0.0.1", 0)) as hanging:
        escaped = PASSWORD.replace(":", "\\:")
        lines = f"*:1:*:*:wrong\n127.0.0.1:{server.port}:*:ann:{escaped}\n*:*:*:*:wrong\n"
        for name, mode in [("home/.pgpass", 0o600), ("open.pgpass", 0o644)]:
            (files / name).write_text(lines)
            os.chmod(files / name, mode)
        users = [f"CREATE USER {name} SUPERUSER" for name in ("ann", "tls", "plain", "cert")]
        for statement in [
            *users,
            f"ALTER USER ann PASSWORD $${PASSWORD}$$",
            'CREATE DATABASE "a b"',
        ]:
            server.run("psql", server.url, "-c", statement)
        data = Path(server.folder, "data")
        (data / "pg_hba.conf").write_text(ACCESS)
        shutil.copy(files / "ca.crt", data)
        with (data / "postgresql.conf").open("a") as settings:
            settings.write("ssl = on\nssl_ca_file = 'ca.crt'\nlog_connections = on\n")
        site = Site(attache, server, files, hanging.getsockname()[1])
        site.present("server")
        yield site


TLS, CLEAR = "attache postgres TLSv1.3", "attache postgres clear"
ANN, CERT = "ann postgres TLSv1.3", "cert postgres TLSv1.3"
NAMED = "host=db.test hostaddr=127.0.0.1"
HOME = {"HOME": "home"}


@pytest.mark.parametrize(
    ("url", "variables", "expected"),
    [
        ("postgres://", {}, TLS),
        ("postgresql://ann:p%40%3A%2F%20w'@127.0.0.1:{port}/a%20b", {}, "ann a TLSv1.3"),
        ("postgres://tls@/x?user=attache&dbname=postgres&sslsni=0&sslcompression=0", {}, TLS),
        (r"user = ann password='p@:/ w\''", {"PGPASSWORD": "wrong"}, ANN),
        ("user=ann channel_binding=require", {"PGPASSWORD": PASSWORD}, ANN),
        ("user=ann", {"PGPASSWORD": PASSWORD + "!"}, None),
        ("postgres://ann@127.0.0.1:{closed},127.0.0.1:{port}", HOME, ANN),
        ("user=ann", {"PGPASSFILE": "home/.pgpass"}, ANN),
        ("user=ann", {"PGPASSFILE": "open.pgpass"}, None),
        ("service=prod", HOME | {"PGSSLMODE": "disable"}, "tls postgres TLSv1.3"),
        ("host=127.0.0.1,127.0.0.1 port={hanging},{port}", {"PGCONNECT_TIMEOUT": "2"}, TLS),
        ("host={socket} sslmode=verify-full", {}, CLEAR),
        ("postgres://", {"PGOPTIONS": "-c no_such_setting=1"}, None),
        (
            "target_session_attrs=read-write",
            {"PGOPTIONS": "-c default_transaction_read_only=on"},
            None,
        ),
        ("postgres://", {"PGSSLMODE": "disable"}, CLEAR),
        ("user=plain", {"PGSSLMODE": "require"}, None),
        ("user=plain", {}, "plain postgres clear"),
        ("sslmode=allow", {}, CLEAR),
        ("sslmode=allow user=tls", {}, "tls postgres TLSv1.3"),
        ("ssl_max_protocol_version=TLSv1.2", {}, "attache postgres TLSv1.2"),
        ("sslmode=prefer sslrootcert=other.crt", {}, CLEAR),
        ("sslmode=require sslrootcert=other.crt", {}, None),
        ("sslmode=require sslrootcert=ca.crt", {}, TLS),
        ("sslmode=verify-ca", {"PGSSLROOTCERT": "ca.crt"}, TLS),
        ("sslmode=verify-ca sslrootcert=other.crt", {"SSL_CERT_FILE": "ca.crt"}, None),
        ("sslmode=verify-full sslrootcert=ca.crt", {}, None),
        ("sslmode=verify-full host=unused.test hostaddr=127.0.0.1", HOME, None),
        (f"sslmode=verify-full {NAMED}", HOME, TLS),
        ("sslmode=verify-ca sslrootcert=ca.crt sslcrl=none.crl", {}, TLS),
        ("sslmode=verify-ca sslrootcert=ca.crt sslcrl=server.crl", {}, None),
        ("user=cert", {}, None),
        ("user=cert", {"PGSSLCERT": "client.crt", "PGSSLKEY": "client.key"}, CERT),
        ("user=cert sslcert=client.crt sslkey=other.key", {}, None),
        ("user=cert", HOME, CERT),
    ],
)
def test_attache_and_psql_log_in_alike(site, url, variables, expected):
    site.check(url, variables, expected)


def test_the_systems_authorities_always_come_with_a_check_of_the_name(site):
    """psql 15 has no `sslrootcert=system`, and fails without a root file."""
    system = {"SSL_CERT_FILE": "ca.crt"}
    for url in ["sslrootcert=system", "sslmode=verify-ca", "sslmode=require sslrootcert=system"]:
        assert site.of_attache(f"{url} {NAMED}", system)[0] == TLS
        assert "not valid for name" in site.of_attache(url, system)[1]
    assert site.of_attache(f"sslrootcert=system {NAMED}", {"SSL_CERT_FILE": "other.crt"})[0] is None


@pytest.mark.parametrize(
    ("certificate", "url", "expected"),
    [
        ("own", f"sslmode=verify-full sslrootcert=own.crt {NAMED}", TLS),
        ("own", "sslmode=verify-full sslrootcert=own.crt", None),
        ("own", "sslmode=verify-ca sslrootcert=other.crt", None),
        ("common", f"sslmode=verify-full sslrootcert=ca.crt {NAMED}", TLS),
        ("first", "sslmode=require", TLS),
    ],
)
def test_the_certificates_that_postgresqls_manual_makes(site, certificate, url, expected):
    site.present(certificate)
    try:
        site.check(url, {}, expected)
    finally:
        site.present("server")
