"""Metrics as Prometheus's own parser reads them, spans at an OTLP receiver, and the log."""

import json
import subprocess
import sys
from base64 import b64decode
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from calls import call, eventually, request, saying
from harness import ENVIRONMENT, free_ports, serving

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


def samples(gateway, token):
    page = request(gateway.url, "/metrics", token).read().decode()
    return [one for family in text_string_to_metric_families(page) for one in family.samples]


def test_metrics_count_calls_by_labels_that_no_caller_chooses(attache):
    with attache.gateway("--demo") as gateway:
        token = gateway.json("operator", "create", "scraper", "--role", "metrics")["key"]
        for _ in range(3):
            attache.json("send", "-a", f"{gateway.url}/agents/legacy", "echo")
        for name in ["made-up", "invented"]:
            request(gateway.url, f"/agents/{name}/", body={"jsonrpc": "2.0", "method": name})
        found = samples(gateway, token)

        calls = {
            tuple(one.labels.values()): one.value for one in found if "calls_total" in one.name
        }
        assert calls == {
            ("legacy", "SendMessage", "JSONRPC", "1.0", "GRPC", "0.3", "ok"): 3,
            ("(unknown)", "", "JSONRPC", "1.0", "", "", "AgentNotFoundError"): 2,
        }
        values = {(one.name, *one.labels.values()): one.value for one in found}
        assert values["attache_call_duration_seconds_count", "legacy", "SendMessage"] == 3
        assert (values["attache_agents", "probed"], values["attache_open_calls",]) == (4, 0)

        key = gateway.json("key", "create", "ci")["key"]
        assert [request(gateway.url, "/metrics", one).status for one in ("", key)] == [401, 401]
        assert request(gateway.url, "/api/v1/agents", token).status == 403


def test_the_admin_listener_takes_the_console_and_the_metrics_away(attache):
    admin = f"127.0.0.1:{free_ports(1)[0]}"
    with attache.gateway("--admin-listen", admin) as gateway:
        for path in ["/", "/console/app.js", "/metrics", "/api/v1/traffic"]:
            statuses = [request(url, path, gateway.token).status for url in (gateway.url, admin)]
            assert statuses == [404, 200], path


@pytest.fixture
def receiver():
    """Datadog's OTLP receiver for tests. Yields its HTTP and its gRPC address."""
    own, http, grpc = map(str, free_ports(3))
    ports = ["--port", own, "--otlp-http-port", http, "--otlp-grpc-port", grpc]
    command = [Path(sys.executable).with_name("ddapm-test-agent"), "--host", "127.0.0.1", *ports]
    # Without a key it forwards nothing.
    with serving(command, f"http://127.0.0.1:{http}/test/session/traces", DD_API_KEY=""):
        yield f"http://127.0.0.1:{http}", f"http://127.0.0.1:{grpc}"


def spans_at(url):
    """The receiver keeps JSON as it came, and turns protobuf into JSON of other spellings."""
    text = request(url, "/test/session/traces").read().decode()
    batches = json.loads(text, object_hook=lambda o: {k.replace("_", "").lower(): o[k] for k in o})
    spans = []
    for group in (group for batch in batches for group in batch["resourcespans"]):
        for span in (span for scope in group["scopespans"] for span in scope["spans"]):
            for name in ["traceid", "spanid", "parentspanid"]:
                if span.get(name, "").endswith("="):
                    span[name] = b64decode(span[name]).hex()
            attributes = span["attributes"] + group["resource"]["attributes"]
            spans.append(span | {one["key"]: one["value"]["stringvalue"] for one in attributes})
    return spans


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
def test_spans_of_two_gateways_join_the_callers_trace(attache, demo_url, receiver, protocol):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver[protocol == "grpc"],
        "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
    }
    with (
        attache.gateway(
            f"--agent=demo={demo_url}", OTEL_SERVICE_NAME="inner", **variables
        ) as inner,
        attache.gateway(**variables) as outer,
    ):
        outer.json("agent", "add", f"{inner.url}/agents/demo", "--name=demo", "--transport=GRPC")
        traceparent = f"00-{TRACE}-{PARENT}-01"
        sent = call(outer.url, "", "SendMessage", saying("echo private"), traceparent=traceparent)
        # Stopping sends the spans that are still waiting.
        for gateway in (outer, inner):
            gateway.process.terminate()
            gateway.process.wait(60)

    spans = {one["service.name"]: one for one in spans_at(receiver[0]) if one["traceid"] == TRACE}
    first, second = spans["attache"], spans["inner"]
    assert (first["parentspanid"], second["parentspanid"]) == (PARENT, first["spanid"])
    assert (first["name"], first["attache.upstream"]) == ("SendMessage", "GRPC 1.0")
    assert first["attache.receipt"] == sent.headers["Attache-Receipt"]
    assert "private" not in json.dumps(spans)


def test_the_spans_of_a_chain_nest_though_its_agent_passes_no_trace_on(attache, receiver):
    with attache.gateway("--demo", OTEL_EXPORTER_OTLP_ENDPOINT=receiver[0]) as gateway:
        attache.json("send", "-a", f"{gateway.url}/agents/planner", "a trip")
        gateway.process.terminate()
        gateway.process.wait(60)

    spans = {one["attache.agent"]: one for one in spans_at(receiver[0])}
    first = spans.pop("planner")
    assert {
        name: (one["traceid"], one["parentspanid"], one["attache.root"])
        for name, one in spans.items()
    } == dict.fromkeys(
        ["modern", "legacy"], (first["traceid"], first["spanid"], first["attache.receipt"])
    )


def test_calls_go_on_without_the_receiver_and_the_log_says_so_in_json(attache, demo_url, tmp_path):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_ports(1)[0]}",
        "OTEL_BSP_SCHEDULE_DELAY": "50",
        "ATTACHE_LOG_FORMAT": "json",
    }
    command = [attache.binary, "serve", "--listen=127.0.0.1:0", "-o=json", "--log-level=debug"]
    command += [f"--agent=demo={demo_url}", "--data", tmp_path]
    log = tmp_path / "log"
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=log.open("w"), env=ENVIRONMENT | variables
    ) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            sent = call(url, "", "SendMessage", saying("echo"))
            eventually(lambda: "spans could not be exported" in log.read_text())
        finally:
            process.kill()
    (line,) = (one for one in map(json.loads, log.open()) if one["message"] == "call")
    assert (line["receipt"], line["outcome"]) == (sent.headers["Attache-Receipt"], "ok")
