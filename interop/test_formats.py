"""What a released attache stored opens whole. Each archive in `formats` is of one version."""

import gzip
import json
from pathlib import Path

import pytest

from calls import call, verified_receipts
from harness import output_of
from postgres import running_postgres

ARCHIVES = sorted(Path(__file__).with_name("formats").glob("*.tar.gz"))


@pytest.fixture(params=["sqlite", "postgres"])
def store_flags(request, archive):
    """The release that made an archive also moved its folder to PostgreSQL, for the dump."""
    if request.param == "sqlite":
        yield ()
        return
    dump = archive.with_name(archive.name.replace(".tar.gz", "-postgres.sql.gz"))
    with running_postgres() as server:
        Path(server.folder, "dump.sql").write_bytes(gzip.decompress(dump.read_bytes()))
        server.run("psql", "-v", "ON_ERROR_STOP=1", "-f", "dump.sql", server.url)
        yield ("--database-url", server.url, "--secret-key", "{secret}")


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_store_and_an_export_still_open(attache, archive, store_flags, tmp_path):
    """The gateway that made the folder was killed, so its last calls are only in the journal."""
    output_of(["tar", "--no-same-owner", "-xf", archive, "-C", tmp_path])
    then = json.loads((tmp_path / "expected.json").read_text())
    attache.json("receipts", "verify", tmp_path / "export.jsonl", "--jwks", tmp_path / "jwks.json")

    secret = (tmp_path / "data/secret.key").read_text().strip()
    flags = [flag.format(secret=secret) for flag in store_flags]
    with attache.gateway(*flags, data=tmp_path / "data") as gateway:
        receipts = verified_receipts(gateway)
        assert all(receipts[one["id"]].items() >= one.items() for one in then["receipts"])
        contract = gateway.json("agent", "show", "demo")
        assert (contract["cardHash"], contract["auth"]) == (then["cardHash"], then["auth"])
        summary = gateway.json("agent", "check", "demo", "--last")["summary"]
        assert summary == then["check"] | {"accepted": 0, "acceptedMust": 0}
        assert gateway.json("changes")[-len(then["changes"]) :] == then["changes"]
        task = {"taskId": then["task"]}
        owners, strangers = (
            json.load(call(gateway.url, key, "ListTaskPushNotificationConfigs", task))
            for key in (then["key"], "")
        )
        assert [one["id"] for one in owners["result"]["configs"]] == ["hook"]
        assert strangers["error"]["code"] == -32001
