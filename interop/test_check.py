"""`attache check` finds the faults that the official SDKs are known to have, and no others."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import pytest
import trustme

from authorization import guarded_agent, running_gateway, running_issuer, secret_of
from harness import ENVIRONMENT, JAVASCRIPT, PYTHON_03, PYTHON_1, output_of

RPC, REST, GRPC = "JSONRPC", "HTTP+JSON", "GRPC"
ALL = (RPC, REST, GRPC)
CARD = (None,)

FAULTS = {
    (PYTHON_1, "1.0"): {
        "discovery.max-age": CARD,
        "version.unsupported": (GRPC,),
        "version.absent": (GRPC,),
        "version.minor": ALL,
        "version.methods": (RPC,),
        "version.query": (RPC, REST),
        "errors.detail-types": (RPC, REST),
        "push.media-type": ALL,
    },
    (PYTHON_1, "0.3"): {"stream.final": ALL, "push.payload": ALL, "media.part": (REST, GRPC)},
    (JAVASCRIPT, "1.0"): {
        "card.security": CARD,
        "version.patch": ALL,
        "version.query": (RPC, REST),
        "errors.bad-request": (RPC,),
        "errors.no-parts": ALL,
    },
    (PYTHON_03, "0.3"): {
        "errors.envelope": (RPC,),
        "errors.bad-json": (REST,),
        "errors.no-message": (REST, GRPC),
        "media.part": (REST, GRPC),
        "stream.subscribe-missing": (REST,),
        "push.get": ALL,
        "push.list": (REST, GRPC),
        "push.delete": (REST, GRPC),
        "push.authentication": ALL,
    },
}
# Whether this SDK loses a subscriber's last events is a matter of timing.
SOMETIMES = {PYTHON_03: {"stream.resubscribe"}}


def check(attache, *arguments):
    result = attache.run("check", *arguments, "-o", "json")
    report = json.loads(result.stdout)
    assert result.returncode == (report["summary"]["failedMust"] > 0), result.stderr
    return report


def results(report, name):
    return {one["binding"]: one["result"] for one in report["checks"] if one["id"] == name}


@pytest.mark.parametrize("sdk", [PYTHON_1, JAVASCRIPT, PYTHON_03], ids=str)
def test_finds_the_sdks_faults_and_no_others(attache, agent_url, sdk, tmp_path):
    url = agent_url(sdk, "--compat") if sdk == PYTHON_1 else agent_url(sdk)
    junit = tmp_path / "junit.xml"
    report = check(attache, url, "--prompt", "ask", "--bearer", "test-token", "--junit", junit)
    failed = [one for one in report["checks"] if one["result"] == "fail"]
    assert {
        (one["id"], one["binding"], one["version"])
        for one in failed
        if one["id"] not in SOMETIMES.get(sdk, ())
    } == {
        (name, binding, version)
        for (faulty, version), faults in FAULTS.items()
        for name, bindings in faults.items()
        for binding in bindings
        if faulty == sdk
    }
    for name in ("task.follow-up", "push.delivery", "auth.extended-card", "equivalence.task"):
        assert results(report, name) == dict.fromkeys(ALL, "pass"), name

    suites = ElementTree.parse(junit).getroot()
    assert len(suites.findall("testsuite/testcase")) == len(report["checks"])
    assert len(suites.findall(".//failure")) == sum(one["level"] == "MUST" for one in failed)


def test_finds_that_python_03_cuts_a_stream_whose_task_crashes(attache, agent_url):
    only = ("--transport", RPC, "--timeout", "3s")
    report = check(attache, agent_url(PYTHON_03), "--prompt", "crash", *only)
    assert results(report, "stream.closes") == {RPC: "fail"}


@pytest.mark.parametrize("sdk", [PYTHON_1, JAVASCRIPT], ids=str)
def test_finds_that_the_sdks_do_not_sign_the_canonical_form(attache, demo_url, sdk, tmp_path):
    card, key, jwks, signed = (tmp_path / name for name in ("card", "key", "jwks", "signed"))
    plain = attache.json("card", "convert", demo_url, "--to", "1.0")
    card.write_text(json.dumps(plain))
    attache.json(
        "card", "sign", card, "--key", key, "--generate", "--kid", "k1", "--jwks-out", jwks
    )
    for changes, expected in (({}, "pass"), ({"description": ""}, "fail")):
        card.write_text(json.dumps(plain | changes))
        signed.write_text(output_of([*sdk.command("signing"), "sign", card, key]))
        report = check(attache, signed, "--jwks", jwks, "--transport", RPC)
        assert results(report, "signature.valid") == {None: "pass"}
        assert results(report, "signature.canonical") == {None: expected}


def test_a_login_and_the_gateways_token_are_used(attache, demo_url, monkeypatch, tmp_path):
    monkeypatch.setitem(ENVIRONMENT, "ATTACHE_DATA", str(tmp_path / "user"))
    client = ("--client-id", "program", "--client-secret", secret_of("program"))
    with (
        running_issuer() as issuer,
        guarded_agent(demo_url, issuer, issuer.schemes()) as agent,
        running_gateway(attache, tmp_path / "data") as gateway,
    ):
        assert results(check(attache, agent.url), "errors.get-missing") == {RPC: "skip"}
        attache.json("auth", "login", "-a", agent.url, *client)
        gateway.add("a", agent.url, *client)
        for ran in (
            attache.run("check", agent.url, "-o", "json"),
            gateway.admin("agent", "check", "a"),
        ):
            assert results(json.loads(ran.stdout), "errors.get-missing") == {RPC: "pass"}


def test_a_baseline_passes_the_sdks_known_faults(attache, agent_url, tmp_path):
    command = ("check", agent_url(JAVASCRIPT), "-o", "json")
    first = attache.run(*command)
    (tmp_path / "baseline.json").write_text(first.stdout)
    second = attache.run(*command, "--baseline", tmp_path / "baseline.json")
    assert (first.returncode, second.returncode) == (1, 0)
    summary = json.loads(second.stdout)["summary"]
    assert summary["accepted"] == summary["failed"] == json.loads(first.stdout)["summary"]["failed"]


class NoAgent(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_error(404)


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
@pytest.mark.parametrize(
    ("versions", "ciphers", "trust", "failed"),
    [
        (("TLSv1_2", "TLSv1_3"), "ECDHE+AESGCM", True, set()),
        (("TLSv1_2", "TLSv1_3"), "ECDHE+AESGCM", False, {"tls.certificate"}),
        (("TLSv1_2", "TLSv1_2"), "ECDHE+AESGCM", True, {"tls.version"}),
        (("TLSv1", "TLSv1_3"), "ECDHE+AES:@SECLEVEL=0", True, {"tls.deprecated"}),
        (("TLSv1_2", "TLSv1_3"), "ECDHE+AESGCM:eNULL:@SECLEVEL=0", True, {"tls.ciphers"}),
    ],
)
def test_finds_how_openssl_is_set_up(attache, tmp_path, versions, ciphers, trust, failed):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("localhost").configure_cert(context)
    context.minimum_version, context.maximum_version = (ssl.TLSVersion[it] for it in versions)
    context.set_ciphers(ciphers)
    with ThreadingHTTPServer(("127.0.0.1", 0), NoAgent) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        card = {"name": "a", "url": f"https://localhost:{server.server_port}", "skills": []}
        (tmp_path / "card.json").write_text(json.dumps(card))
        flags = ("--ca-cert", tmp_path / "ca.pem") if trust else ()
        report = check(attache, tmp_path / "card.json", *flags)
        server.shutdown()
    found = {one["id"]: one["result"] for one in report["checks"] if one["area"] == "tls"}
    names = ("tls.certificate", "tls.version", "tls.deprecated", "tls.ciphers")
    assert found == {name: "fail" if name in failed else "pass" for name in names}
