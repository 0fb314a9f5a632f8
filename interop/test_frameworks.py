"""Unmodified frameworks on a mock model, as agents and as clients. Run by frameworks/test.sh."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from calls import request
from console import open_console
from harness import ENV, ENVIRONMENT, HERE, PYTHON_1, free_ports, output_of, serving
from test_card_clients import SCRIPT as CARD_CLIENT
from test_card_clients import wrong_predictions

SCRIPTS = HERE / "frameworks"
CARD = ".well-known/agent-card.json"
PAY = 'CALL pay {"amount": 42}'

# How many of two turns each agent's model is shown. Agent Framework's executor keeps no history.
MEMORY = {
    "adk": 2,
    "langgraph": 2,
    "maf-documented": 1,
    "maf-plain": 1,
    "strands": 2,
    "strands-compliant": 2,
}
AGENTS = list(MEMORY)
CONFIRMING = ["adk", "langgraph", "strands", "strands-compliant"]


def program(framework, name="python"):
    return ENV / "frameworks" / framework / "bin" / name


@pytest.fixture(scope="module", autouse=True)
def only_loopback():
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    assert not routes, "this network has a way out: run interop/frameworks/test.sh"


@pytest.fixture(scope="module")
def model():
    """The variables that lead a framework to the mock."""
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}/v1"
    with serving([sys.executable, SCRIPTS / "model.py", str(port)], f"{url}/models"):
        yield {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "mock"}


@contextmanager
def scripted_server(model, framework, *options, card=CARD):
    (port,) = free_ports(1)
    command = [program(framework), SCRIPTS / f"{framework}_agent.py", str(port), *options]
    with serving(command, f"http://127.0.0.1:{port}/{card}", **model):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def langgraph_server(model, folder):
    """It keeps its state in the folder that it runs in."""
    shutil.copy(SCRIPTS / "langgraph_agent.py", folder)
    settings = {"dependencies": ["."], "graphs": {"cashier": "./langgraph_agent.py:cashier"}}
    (folder / "langgraph.json").write_text(json.dumps(settings))
    (port,) = free_ports(1)
    url = f"http://127.0.0.1:{port}"
    dev = [program("langgraph", "langgraph"), "dev", "--no-browser", "--no-reload"]
    with serving(["env", "-C", folder, *dev, "--port", str(port)], f"{url}/ok", **model):
        with request(url, "/assistants/search", body={"graph_id": "cashier"}) as response:
            (assistant,) = json.load(response)
        yield f"{url}/a2a/{assistant['assistant_id']}"


@pytest.fixture(scope="module")
def direct(model, tmp_path_factory):
    """`direct(agent)` starts that agent on first use, and gives its base URL."""
    with ExitStack() as running:

        @cache
        def start(framework, *options, **more):
            if framework == "langgraph":
                folder = tmp_path_factory.mktemp("langgraph")
                return running.enter_context(langgraph_server(model, folder))
            return running.enter_context(scripted_server(model, framework, *options, **more))

        def url_of(agent):
            framework, *variant = agent.split("-")
            if framework == "maf":
                return f"{start(framework, card=f'plain/{CARD}')}/{variant[0]}"
            return start(framework, *variant)

        yield url_of


@pytest.fixture(scope="module")
def gateway(attache):
    with attache.gateway("--anonymous", "deny") as running:
        yield running


@pytest.fixture(scope="module")
def key(gateway):
    return gateway.json("key", "create", "caller")["key"]


@pytest.fixture(scope="module")
def registered(gateway, direct):
    """`registered(agent)` adds that agent on first use, and gives its base URL at the gateway."""

    @cache
    def add(agent):
        gateway.json("agent", "add", f"{direct(agent)}/{CARD}", "--name", agent)
        return f"{gateway.url}/agents/{agent}"

    return add


@contextmanager
def line_by_line(*command, greets=False):
    """Yields a function that gives the program its arguments, and returns the line it answers."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, env=ENVIRONMENT, **pipes) as process:

        def ask(*arguments):
            print(json.dumps(arguments), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        if greets:
            process.stdout.readline()
        yield ask


def message(text, context=None):
    fields = {"messageId": str(uuid4()), "role": "ROLE_USER", "parts": [{"text": text}]}
    return fields | ({"contextId": context} if context else {})


@pytest.fixture(scope="module")
def sdk(key, registered):
    """Sends through the gateway with the official client, and returns the task as it ends up."""
    with line_by_line(PYTHON_1.interpreter, SCRIPTS / "sdk_client.py", key) as ask:

        def send(agent, text, context=None, streaming=False):
            reply = ask(registered(agent), streaming, message(text, context))
            assert "error" not in reply, reply["error"]
            return folded(reply["events"])

        yield send


@pytest.fixture(scope="module")
def mcp(gateway, key, registered):
    """Calls one of the gateway's tools with the official MCP client."""
    client = [PYTHON_1.interpreter, HERE / "peers/mcp_client.py", "auto", f"{gateway.url}/mcp", key]
    with line_by_line(*client, greets=True) as ask:

        def call(tool, agent, **arguments):
            registered(agent)
            result = ask(tool, {"agent": agent, **arguments})
            content = "\n".join(block.get("text", "") for block in result["content"])
            assert not result.get("isError"), content
            return content, result["structuredContent"]

        yield call


@pytest.fixture(params=["gateway", "direct"])
def send(request, attache, key, registered, direct):
    """Runs `attache send`, through the gateway and without it."""

    def run(agent, *arguments):
        if request.param == "gateway":
            target = [registered(agent), "--bearer", key]
        else:
            target = [f"{direct(agent)}/{CARD}"]
        return output_of([attache.binary, "send", "-a", *target, *arguments])

    return run


def folded(events):
    """What a strict client makes of a stream: a task comes first, and so does an artifact."""
    task = events[0]["task"]
    artifacts = {one["artifactId"]: one for one in task.get("artifacts", [])}
    for event in events[1:]:
        assert event.keys() <= {"statusUpdate", "artifactUpdate"}
        if update := event.get("statusUpdate"):
            if said := task["status"].get("message"):
                task.setdefault("history", []).append(said)
            task["status"] = update["status"]
        else:
            update = event["artifactUpdate"]
            chunk = update["artifact"]
            if update.get("append"):
                artifacts[chunk["artifactId"]]["parts"] += chunk["parts"]
            else:
                artifacts[chunk["artifactId"]] = chunk
        assert update["taskId"] == task["id"]
    return task | {"artifacts": list(artifacts.values())}


def answer_of(task):
    """The artifacts' text, or without any the last thing that the agent said."""
    assert task["status"]["state"] in ("TASK_STATE_COMPLETED", "completed")
    holders = task.get("artifacts") or task["history"][-1:]
    return "".join(part.get("text", "") for one in holders for part in one["parts"]).strip()


def field(label, output):
    return re.search(rf"^{label}: +(\S+)$", output, re.MULTILINE)[1]


def second_turn(agent):
    return f"turn {MEMORY[agent]}: and again"


def confirmation(agent, question):
    """The parts that say yes, made from nothing but the question as it was shown."""
    if agent == "adk":
        assert "adk_request_confirmation" in question
        call = {"id": re.search(r"adk-[-0-9a-f]{36}", question)[0]}
        data = call | {"name": "adk_request_confirmation", "response": {"confirmed": True}}
        return [{"data": data, "metadata": {"adk_type": "function_response"}}]
    assert "Shall I pay?" in question
    if agent == "langgraph":
        return [{"text": "yes"}]
    interrupt = re.search(r'"interruptId": *"([^"]+)"', question)[1]
    return [{"data": {"interruptResponse": {"interruptId": interrupt, "response": "yes"}}}]


@pytest.mark.parametrize("agent", AGENTS)
def test_what_an_agent_remembers_without_attache(direct, agent):
    origin, path = re.fullmatch(r"(http://[^/]+)(.*)", direct(agent)).groups()
    path += "" if agent == "langgraph" else "/"

    def turn(text, context=None):
        method, said = "SendMessage", message(text, context)
        if agent.startswith("strands"):
            method = "message/send"
            said |= {"kind": "message", "role": "user", "parts": [{"kind": "text", "text": text}]}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": said}}
        with request(origin, path, body=body, Accept="application/json") as response:
            result = json.load(response)["result"]
        return result.get("task", result)

    assert answer_of(turn("and again", turn("hello there")["contextId"])) == second_turn(agent)


@pytest.mark.parametrize("streaming", [False, True], ids=["send", "stream"])
@pytest.mark.parametrize("agent", AGENTS)
def test_the_official_client_gets_two_turns(sdk, agent, streaming):
    first = sdk(agent, "hello there", streaming=streaming)
    assert answer_of(first) == "turn 1: hello there"
    assert answer_of(sdk(agent, "and again", first["contextId"], streaming)) == second_turn(agent)


@pytest.mark.parametrize("agent", AGENTS)
def test_delegate_gets_two_turns(mcp, agent):
    content, first = mcp("delegate", agent, text="hello there")
    assert first["state"] == "TASK_STATE_COMPLETED"
    assert content.count("turn 1: hello there") == 1
    assert "turn 1: hello there" in json.dumps(first)
    content, _ = mcp("delegate", agent, text="and again", contextId=first["contextId"])
    assert second_turn(agent) in content
    assert "hello there" not in content


@pytest.mark.parametrize("agent", AGENTS)
def test_get_task_has_the_answer_that_delegate_did_not_wait_for(mcp, agent):
    _, task = mcp("delegate", agent, text="SLOW 3", waitSeconds=1)
    assert task["state"] in ("TASK_STATE_SUBMITTED", "TASK_STATE_WORKING")
    content, task = mcp("get_task", agent, taskId=task["taskId"], waitSeconds=30)
    assert task["state"] == "TASK_STATE_COMPLETED"
    assert "turn 1: SLOW 3" in content


@pytest.mark.parametrize("flags", [(), ("--stream",)], ids=["send", "stream"])
@pytest.mark.parametrize("agent", AGENTS)
def test_attache_send_gets_two_turns(send, agent, flags):
    first = send(agent, "hello there", *flags)
    assert "turn 1: hello there" in first
    second = send(agent, "and again", "--context-id", field("Context", first), *flags)
    assert second_turn(agent) in second
    assert "hello there" not in second


@pytest.mark.parametrize("agent", CONFIRMING)
def test_delegate_completes_a_confirmation(mcp, agent):
    question, asked = mcp("delegate", agent, text=PAY)
    assert asked["state"] == "TASK_STATE_INPUT_REQUIRED"
    if agent == "adk":
        (part,) = asked["message"]["parts"]
        assert part["metadata"]["adk_type"] == "function_call"
    parts = confirmation(agent, question)
    content, done = mcp("delegate", agent, taskId=asked["taskId"], parts=parts)
    assert (done["taskId"], done["state"]) == (asked["taskId"], "TASK_STATE_COMPLETED")
    assert "paid 42" in content


@pytest.mark.parametrize("flags", [(), ("--stream",)], ids=["send", "stream"])
@pytest.mark.parametrize("agent", CONFIRMING)
def test_attache_send_completes_a_confirmation(send, agent, flags):
    question = send(agent, PAY, *flags)
    assert "paid 42" not in question
    if agent == "adk":
        assert re.search(r"Metadata:.*adk_type.*function_call", question)
    parts = json.dumps(confirmation(agent, question))
    assert "paid 42" in send(agent, "--task-id", field("Task", question), "--parts", parts, *flags)


@pytest.mark.parametrize("agent", ["adk", "strands"])
def test_the_console_completes_a_confirmation(browser, gateway, registered, agent):
    registered(agent)
    with open_console(browser, gateway) as console:
        console.sign_in(f"try?agent={agent}")
        console.fill({"Message": PAY})
        console.click("Send")
        console.click("Confirm")
        answer = console.page.locator(".heard").nth(1)
        expect(answer.locator(".about")).to_contain_text("completed")
        expect(answer.locator(".part").filter(has_text="paid 42")).not_to_have_count(0)


def answers_of_client(framework, key, *urls):
    lines = output_of([program(framework), SCRIPTS / f"{framework}_client.py", key, *urls])
    return [[answer.strip() for answer in json.loads(line)] for line in lines.splitlines()]


def test_adks_client_takes_the_http_card_by_either_name(key, registered):
    cards = [
        f"{registered(agent)}/http/{CARD}".replace("127.0.0.1", host)
        for agent in ("strands", "strands-compliant", "langgraph")
        for host in ("127.0.0.1", "localhost")
    ]
    assert answers_of_client("adk", key, *cards) == [["turn 1: one", "turn 2: two"]] * 6


def test_agent_frameworks_client_reaches_other_frameworks(key, registered):
    urls = map(registered, ["adk", "strands-compliant", "langgraph"])
    adk, strands, langgraph = answers_of_client("maf", key, *urls)
    assert strands == ["turn 1: one", "turn 2: two"]
    # These two say the answer in `working` statuses as well, and this client's stream has them all.
    for first, second in (adk, langgraph):
        assert first == "turn 1: one" and second.endswith("turn 2: two")


def test_strands_client_reaches_other_frameworks(key, registered):
    # It begins a new context with each call.
    answers = answers_of_client("strands", key, registered("adk"), registered("langgraph"))
    assert answers == [["turn 1: one", "turn 1: two"]] * 2


@pytest.fixture(scope="module")
def hermes(gateway, key, model, registered, tmp_path_factory):
    """Has Hermes delegate a text. Its model repeats the tool's result as it was shown."""
    home = tmp_path_factory.mktemp("hermes")
    url = f"{gateway.url}/mcp?answer=once"
    server = {"url": url, "headers": {"Authorization": f"Bearer {key}"}}
    settings = {
        "model": {"provider": "custom", "default": "mock", "base_url": model["OPENAI_BASE_URL"]},
        "mcp_servers": {"attache": server},
        "mcp_discovery_timeout": 60,
        # Each of these would download something.
        "security": {"allow_lazy_installs": False, "tirith_enabled": False},
        "model_catalog": {"enabled": False},
    }
    (home / "config.yaml").write_text(json.dumps(settings))
    variables = model | {"HOME": home, "HERMES_HOME": home}
    env = ["env", "-C", home, *(f"{name}={value}" for name, value in variables.items())]

    def delegate(agent, text):
        registered(agent)
        prompt = f"CALL delegate {json.dumps({'agent': agent, 'text': text})}"
        command = [program("hermes", "hermes"), "--toolsets", "attache", "--oneshot", prompt]
        return output_of([*env, *command])

    return delegate


def test_hermes_completes_a_delegate(hermes):
    shown = hermes("adk", "hello there")
    assert "turn 1: hello there" in shown and "TASK_STATE_COMPLETED" in shown


def test_hermes_model_is_not_shown_a_long_answer_twice(hermes):
    text = " ".join(f"word{number}" for number in range(1500))
    shown = hermes("adk", text)
    assert shown.count(text) == 1
    assert len(shown) < 1.25 * len(text)


def test_langgraphs_repair_is_in_the_receipt_and_the_evidence(gateway, sdk):
    sdk("langgraph", "hello there", streaming=True)
    (receipt,) = gateway.json("receipts", "list", "--agent", "langgraph", "--limit", "1")
    assert receipt["operation"] == "SendStreamingMessage"
    assert "mixed-version" in receipt["repairs"]
    shown = gateway.json("agent", "show", "langgraph")
    assert shown["repairs"]["mixed-version"] >= 1
    failed = [one["detail"] for one in shown["evidence"] if one["result"] == "fail"]
    assert any("mixed-version" in detail for detail in failed)


def test_check_still_fails_langgraphs_stream(attache, direct):
    result = attache.run("check", f"{direct('langgraph')}/{CARD}", "--timeout", "10s", "-o", "json")
    checks = json.loads(result.stdout)["checks"]
    failed = [one["id"] for one in checks if (one["result"], one["level"]) == ("fail", "MUST")]
    assert result.returncode == 1
    assert any(name.startswith("stream.") for name in failed), failed


def test_adk_refuses_the_cards_that_lint_says(attache, tmp_path):
    command = [program("adk"), CARD_CLIENT, "adk"]
    assert wrong_predictions(attache, "Google ADK 2.17.1", command, tmp_path) == []


def test_an_agent_that_keeps_the_rules_has_no_repairs(gateway, sdk):
    sdk("adk", "hello there", streaming=True)
    (receipt,) = gateway.json("receipts", "list", "--agent", "adk", "--limit", "1")
    assert "repairs" not in receipt


def test_agent_frameworks_documented_card_is_used_at_the_version_it_speaks(gateway, registered):
    registered("maf-documented")
    shown = gateway.json("agent", "show", "maf-documented")
    assert shown["selected"]["version"] == "1.0"
    assert any("1.0" in json.dumps(warning) for warning in shown["warnings"])
