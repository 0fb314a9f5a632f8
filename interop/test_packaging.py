"""The files that operators copy, for nginx, Prometheus, Grafana and Helm."""

import json
import re
import ssl
import subprocess
from contextlib import contextmanager
from http.client import HTTPSConnection

import pytest
import trustme

from calls import call, eventually, request, saying
from harness import BINDINGS, ENVIRONMENT, ROOT, free_ports, output_of, run, serving
from network import listening
from postgres import running_postgres

MONITORING, CHART = ROOT / "packaging/monitoring", ROOT / "packaging/helm/attache"


@pytest.fixture
def certificate(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    own = authority.issue_cert("127.0.0.1", "localhost")
    own.cert_chain_pems[0].write_to_path(tmp_path / "agents.pem")
    own.private_key_pem.write_to_path(tmp_path / "agents.key")


@pytest.mark.usefixtures("certificate")
def test_the_manuals_nginx_configuration_carries_every_dialect(attache, demo_url, tmp_path):
    (port,) = free_ports(1)
    public = f"https://127.0.0.1:{port}"
    with attache.gateway("--public-url", public, "--trusted-proxy", "127.0.0.1") as gateway:
        gateway.json("agent", "add", demo_url, "--name=demo", f"--host=localhost:{port}")
        site = (ROOT / "docs/nginx.md").read_text().split("```nginx")[1].split("```")[0]
        site = site.replace("127.0.0.1:7700", gateway.url.removeprefix("http://"))
        site = site.replace("443", f"127.0.0.1:{port}").replace("/etc/nginx", str(tmp_path))
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (tmp_path / "nginx.conf").write_text(
            f"""daemon off; master_process off; pid pid; events {{}}
            http {{ {" ".join(f"{kind}_temp_path .;" for kind in kinds)} access_log off;
            {site} }}"""
        )
        # nginx refuses over 1 MiB unless it is told otherwise.
        (tmp_path / "large").write_bytes(bytes(5 << 18))
        with listening(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"], port):
            send = ("send", "-a", f"https://localhost:{port}", "--ca-cert", tmp_path / "ca.pem")
            for binding in BINDINGS:
                for version in ("1.0", "0.3"):
                    dialect = (*send, "--transport", binding, "--a2a-version", version)
                    output_of([attache.binary, *dialect, "echo", "--file", tmp_path / "large"])
                    output_of([attache.binary, *dialect, "--stream", "stream 5"])
                    (last,) = gateway.json("receipts", "list", "--limit", "1")
                    assert last["inbound"] == {"binding": binding, "version": version}
                    assert (last["delivery"], last["state"]) == ("stream", "TASK_STATE_COMPLETED")

            trust = ssl.create_default_context(cafile=tmp_path / "ca.pem")
            connection = HTTPSConnection("127.0.0.1", port, context=trust, timeout=60)
            body = json.dumps(saying("slow"))
            headers = {"Content-Type": "application/json", "A2A-Version": "1.0"}
            connection.request("POST", "/agents/demo/message:stream", body, headers)
            assert any(b"TASK_STATE" in line for line in connection.getresponse())
            assert gateway.json("agent", "tasks", "demo"), "the event came only at the task's end"
            connection.close()


def test_the_alerts_fire_and_the_dashboard_asks_for_metrics_that_exist(attache, demo_url, tmp_path):
    output_of(["promtool", "test", "rules", MONITORING / "alerts.test.yml"])
    panels = json.loads((MONITORING / "grafana.json").read_text())["panels"]
    queries = [one["expr"] for panel in panels for one in panel["targets"]]
    rules = [{"record": "q", "expr": one.replace("$__rate_interval", "5m")} for one in queries]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "q", "rules": rules}]}))
    output_of(["promtool", "check", "rules", "--lint=none", tmp_path / "rules.yml"])

    (tmp_path / "attache.toml").write_text(f"""
        agents.demo = {{url = "{demo_url}", replica = ["{demo_url}"]}}
        rules = [{{name = "all", when = "true", action = "flag"}}]
        sinks = [{{url = "{demo_url}", secret = "whsec_{"a" * 32}"}}]""")
    with attache.gateway("--config", str(tmp_path / "attache.toml")) as gateway:
        call(gateway.url, "", "SendMessage", saying("echo")).read()
        page = request(gateway.url, "/metrics", gateway.token).read().decode()
    alerts = (MONITORING / "alerts.yml").read_text()
    used = set(re.findall(r"attache_\w+", alerts + " ".join(queries)))
    assert used <= set(re.findall(r"^attache_\w+", page, re.MULTILINE))
    errors = (ROOT / "docs/dialects.md").read_text()
    assert all(name in errors for name in re.findall(r"\w+Error", alerts))


@contextmanager
def kubernetes(folder):
    """An API server with no nodes. Yields the flags by which helm and kubectl reach it."""
    etcd, peer, port = free_ports(3)
    (folder / "tokens").write_text("secret,admin,1,system:masters\n")
    store = [
        "etcd",
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls=http://127.0.0.1:{etcd}",
        f"--advertise-client-urls=http://127.0.0.1:{etcd}",
        f"--listen-peer-urls=http://127.0.0.1:{peer}",
        "--unsafe-no-fsync",
        "--log-level=error",
    ]
    server = [
        "kube-apiserver",
        f"--etcd-servers=http://127.0.0.1:{etcd}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--tls-cert-file={folder}/agents.pem",
        f"--tls-private-key-file={folder}/agents.key",
        f"--token-auth-file={folder}/tokens",
        "--service-account-issuer=test",
        f"--service-account-key-file={folder}/agents.pem",
        f"--service-account-signing-key-file={folder}/agents.key",
        "--service-cluster-ip-range=10.0.0.0/24",
    ]
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{folder}/ca.pem"}
    settings = {
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": {"token": "secret"}}],
        "contexts": [
            {"name": "x", "context": {"cluster": "c", "user": "u", "namespace": "agents"}}
        ],
        "current-context": "x",
    }
    (folder / "kubeconfig").write_text(json.dumps(settings))
    flag = f"--kubeconfig={folder}/kubeconfig"
    with listening(store, etcd), listening(server, port):
        eventually(lambda: run(["kubectl", flag, "get", "--raw", "/readyz"]).returncode == 0)
        yield flag


@pytest.mark.usefixtures("certificate")
def test_kubernetes_takes_the_chart_and_its_pods_would_run(attache, demo_url, tmp_path):
    (tmp_path / "given.toml").write_text(f'[agents.demo]\nurl = "{demo_url}"\nbearer = "env:T"\n')
    values = ["--set=image.repository=attache,secret=own,envFromSecrets={more}"]
    values += [f"--set-file=settings={tmp_path}/given.toml"]
    output_of(["helm", "lint", "--strict", CHART, *values])
    assert "set `secret`" in run(["helm", "template", CHART]).stderr
    with kubernetes(tmp_path) as cluster:
        kubectl = ["kubectl", cluster, f"--cache-dir={tmp_path}/cache"]
        output_of([*kubectl, "create", "namespace", "agents"])
        output_of([*kubectl, "label", "ns", "agents", "pod-security.kubernetes.io/warn=restricted"])
        rendered = output_of(["helm", "template", "attache", CHART, *values])
        strict = ["apply", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f-"]
        subprocess.run([*kubectl, *strict], input=rendered.encode(), env=ENVIRONMENT, check=True)
        output_of(["helm", cluster, "install", "attache", CHART, *values])
        found = output_of([*kubectl, "get", "deployment,configmap", "attache", "-ojson"])
    deployment, settings = json.loads(found)["items"]
    pod = deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert (deployment["spec"]["replicas"], pod["terminationGracePeriodSeconds"]) == (2, 40)

    (tmp_path / "attache.toml").write_text(settings["data"]["attache.toml"])
    with running_postgres() as database:
        secret = {"database-url": database.url, "secret-key": "k" * 32, "admin-token": "t" * 32}
        env = {e["name"]: secret[e["valueFrom"]["secretKeyRef"]["key"]] for e in container["env"]}

        @contextmanager
        def running_pod(name):
            calls, admin = (f"127.0.0.1:{port}" for port in free_ports(2))
            arguments = " ".join(container["args"]).replace("=/data", f"={tmp_path}/{name}")
            arguments = arguments.replace("0.0.0.0:7700", calls).replace("0.0.0.0:7701", admin)
            command = [attache.binary, *arguments.replace("/etc/attache", str(tmp_path)).split()]
            ready = container["readinessProbe"]["httpGet"]["path"]
            with serving(command, f"http://{calls}{ready}", T="token", **env):
                yield f"http://{calls}", f"http://{admin}"

        with running_pod("one") as (_, admin), running_pod("two") as (url, _):
            assert request(url, container["livenessProbe"]["httpGet"]["path"]).status == 200
            key = json.load(request(admin, "/api/v1/keys", "t" * 32, {"name": "ci"}))["key"]
            eventually(lambda: call(url, key, "SendMessage", saying("echo")).status == 200)
