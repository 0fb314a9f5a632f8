"""A gateway on SQLite that is killed, stopped, short of disk, or restored from its backup."""

import json
import random
import resource
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from calls import call, check_nothing_is_lost, eventually, load, request, saying, verified_receipts


@pytest.fixture
def start(attache, tmp_path):
    with attache.demo_server() as url:
        yield lambda *flags, data=tmp_path: attache.gateway(
            f"--agent=demo={url}", *flags, data=data
        )


def new_key(gateway):
    return gateway.json("key", "create", "ci")["key"]


def receipts(gateway):
    return gateway.json("receipts", "list")


def leave_room(gateway, size):
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def tasks_at_agent(gateway):
    url = gateway.json("agent", "show", "demo")["selected"]["url"].rstrip("/")
    body = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks", "params": {}}
    host, _, path = url.removeprefix("http://").partition("/")
    return json.load(request(host, f"/{path}", body=body))["result"]["totalSize"]


@pytest.mark.parametrize("flags", [(), ("--sync-each-answer",)], ids=["default", "sync"])
def test_every_answered_call_outlives_kills_under_load(start, flags):
    moments, answered = random.Random(6), []
    with start(*flags) as gateway:
        key = new_key(gateway)
    for _ in range(4):
        with start(*flags) as gateway, load([gateway.url], key) as more:
            eventually(lambda: len(more) > 20)
            time.sleep(moments.random() / 3)
            gateway.process.kill()
        answered += more
    with start() as gateway:
        check_nothing_is_lost(gateway, key, answered)
        stranger = json.load(call(gateway.url, "", "GetTask", {"id": answered[-1].task}))
        assert stranger["error"]["code"] == -32001


def test_a_stream_and_a_long_call_show_as_interrupted(start):
    with ThreadPoolExecutor() as pool, start() as gateway:
        stream = call(gateway.url, "", "SendStreamingMessage", saying("slow"))
        event = next(line for line in stream if line.startswith(b"data:"))
        pool.submit(call, gateway.url, "", "SendMessage", saying("slow"))
        eventually(lambda: [one.get("open") for one in receipts(gateway)] == [True, True])
        gateway.process.kill()
    with start() as gateway:
        found = {one["operation"]: one for one in verified_receipts(gateway).values()}
        assert [one["error"]["name"] for one in found.values()] == ["InterruptedError"] * 2
        task = json.loads(event[5:])["result"]["task"]["id"]
        assert found["SendStreamingMessage"]["taskId"] == task
        assert json.load(call(gateway.url, "", "GetTask", {"id": task}))["result"]["id"] == task


def test_sigterm_lets_an_open_stream_end_and_takes_no_new_call(start):
    with start() as gateway:
        stream = call(gateway.url, "", "SendStreamingMessage", saying("stream 150"))
        gateway.process.terminate()

        def is_refused():
            try:
                request(gateway.url, "/readyz")
            except OSError:
                return True

        eventually(is_refused)
        text = stream.read().decode()
        assert "chunk 149" in text and "TASK_STATE_COMPLETED" in text
        assert gateway.process.wait(60) == 0
    with start() as gateway:
        (receipt,) = verified_receipts(gateway).values()
        assert (receipt["state"], receipt["error"]) == ("TASK_STATE_COMPLETED", None)


def test_a_stream_that_outlasts_the_drain_is_cut_with_a_receipt(start):
    with start("--drain", "100ms") as gateway:
        stream = call(gateway.url, "", "SendStreamingMessage", saying("slow"))
        gateway.process.terminate()
        assert gateway.process.wait(20) == 0
    with start() as gateway:
        assert list(verified_receipts(gateway)) == [stream.headers["Attache-Receipt"]]


def test_a_full_disk_stops_calls_before_the_agent_until_there_is_room(start):
    with start() as gateway:
        key = new_key(gateway)
        with load([gateway.url], key) as answered:
            eventually(lambda: len(answered) > 20)
            leave_room(gateway, 0)
            eventually(lambda: request(gateway.url, "/readyz").status == 503)
        before = tasks_at_agent(gateway)
        refused = call(gateway.url, key, "SendMessage", saying("echo"))
        assert "cannot use its store" in json.load(refused)["error"]["message"]
        assert tasks_at_agent(gateway) == before

        leave_room(gateway, resource.RLIM_INFINITY)
        eventually(lambda: request(gateway.url, "/readyz").status == 200)
        assert "result" in json.load(call(gateway.url, key, "SendMessage", saying("echo")))
        assert tasks_at_agent(gateway) == before + 1
        check_nothing_is_lost(gateway, key, answered)


def test_a_stream_whose_opening_meets_a_full_disk_does_not_stay_open(start):
    with start() as gateway:
        leave_room(gateway, 0)
        refused = call(gateway.url, "", "SendStreamingMessage", saying("slow"))
        assert "cannot use its store" in refused.read().decode()
        leave_room(gateway, resource.RLIM_INFINITY)
        eventually(lambda: request(gateway.url, "/readyz").status == 200)
        (receipt,) = receipts(gateway)
        assert (receipt.get("open"), receipt["error"]["name"]) == (None, "UnavailableError")


def test_a_backup_made_under_load_restores(start, tmp_path_factory):
    restored = tmp_path_factory.mktemp("restored")
    with start() as gateway:
        key = new_key(gateway)
        with load([gateway.url], key) as answered:
            eventually(lambda: len(answered) > 50)
            before = list(answered)
            shutil.copy(gateway.json("store", "backup")["path"], restored / "attache.db")
        shutil.copy(Path(gateway.data, "secret.key"), restored)
    with start(data=restored) as gateway:
        check_nothing_is_lost(gateway, key, before)


def test_a_store_of_a_newer_version_is_refused_untouched(attache, start, tmp_path):
    with start() as gateway:
        gateway.process.terminate()
        gateway.process.wait(60)
    database = sqlite3.connect(tmp_path / "attache.db", isolation_level=None)
    database.execute("UPDATE attache SET version = version + 1")
    database.close()
    before = (tmp_path / "attache.db").read_bytes()
    result = attache.run("serve", "--listen", "127.0.0.1:0", "--data", tmp_path)
    assert result.returncode == 1 and "newer" in result.stderr
    assert (tmp_path / "attache.db").read_bytes() == before
