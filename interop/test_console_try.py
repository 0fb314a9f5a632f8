"""Conversations in the console."""

import json
import re
import threading

import pytest
from playwright.sync_api import expect

from console import LARGE, MARKUP, open_console
from harness import PYTHON_03, free_ports
from scripted_agent import IDS, chunk, scripted_agent, task, update

ADK_QUESTION = {
    "data": {"id": "adk-1", "name": "adk_request_confirmation", "args": {}},
    "metadata": {"adk_type": "function_call"},
}
ADK_REPLY = {
    "data": {"id": "adk-1", "name": "adk_request_confirmation", "response": {"confirmed": True}},
    "metadata": {"adk_type": "function_response"},
}
STRANDS_QUESTION = {"data": {"interrupts": [{"interruptId": "v1:pay", "name": "pay"}]}}
STRANDS_REPLY = {"data": {"interruptResponse": {"interruptId": "v1:pay", "response": "no"}}}


def answer(console):
    return console.page.locator(".heard").last


def expect_state(console, state):
    expect(answer(console).locator(".about .badge")).to_have_text(state)


def say(console, text, state=None):
    send = console.page.get_by_role("button", name="Send", exact=True)
    expect(send).not_to_have_attribute("aria-disabled", "true")
    console.fill({"Message": text})
    console.page.keyboard.press("Enter")
    expect(console.page.locator(".said").last).to_contain_text(text)
    if state:
        expect_state(console, state)


def open_task(console):
    return console.page.locator(".task code").inner_text()


def test_answer_a_question_of_an_official_agent_and_open_the_receipt(console, agent_url):
    console.gateway.json("agent", "add", agent_url(PYTHON_03), "--name", "old")
    console.sign_in("agents/old")
    console.follow("Send a message")
    console.fill({"Call it in": "GRPC 1.0"})
    say(console, "stream 3", "completed")
    expect(answer(console).locator(".text")).to_have_text("chunk 0chunk 1chunk 2")
    say(console, "ask", "input-required")
    console.fill({"Call it in": "HTTP+JSON 0.3"})
    say(console, "blue", "completed")
    answer(console).get_by_role("link", name="Open the receipt").click()
    expect(console.page.locator(".hop")).to_contain_text(
        [re.compile(r"console:admin.*HTTP\+JSON 0.3"), "Gateway", re.compile("old.*0.3")]
    )
    expect(console.page.locator(".timeline li")).to_contain_text(
        [re.compile("input-required.*by console:admin"), re.compile("completed.*by console:admin")]
    )
    console.follow("Try it")
    expect(console.page.locator(".said")).to_have_count(3)


def test_files_data_and_large_numbers_go_and_come_back_as_they_are(console):
    content, received = bytes(range(256)) * 300, []

    def echo(message):
        received.append(message)
        extra = [{"text": MARKUP}, {"url": "https://127.0.0.1/a.pdf", "filename": "a.pdf"}]
        return [task("WORKING"), chunk(*extra, *message["parts"]), update("COMPLETED")]

    with scripted_agent(echo) as agent:
        console.gateway.json("agent", "add", agent.url)
        console.sign_in("try?agent=scripted")
        picker = console.page.locator("[type=file]")
        picker.set_input_files({"name": "big", "mimeType": "a/b", "buffer": bytes(5_000_001)})
        expect(console.page.get_by_role("alert")).to_contain_text("up to 5 MB")
        picker.set_input_files({"name": "all.bin", "mimeType": "image/png", "buffer": content})
        console.unfold("Data and metadata")
        console.fill({"Message": "one", "Data": "{broken"})
        console.click("Send")
        expect(console.field("Data")).to_be_focused()
        console.fill(
            {
                "Data": f'{{"b": {LARGE}, "2": 1.0, "data": "\\"]"}}',
                "Metadata of that part": '{"kind": "sum"}',
                "Metadata of the message": f'{{"trace": {LARGE}}}',
            }
        )
        say(console, "one", "completed")

    (message,) = received
    data = {"data": {"b": LARGE, "2": 1.0, "data": '"]'}, "metadata": {"kind": "sum"}}
    assert (message["parts"][1], message["metadata"]) == (data, {"trace": LARGE})
    expect(answer(console).locator(".text")).to_have_text([MARKUP, "one"])
    shown = answer(console).locator(".part > pre").inner_text()
    assert shown == json.dumps(data["data"], indent=2)
    expect(answer(console).locator("> details")).to_contain_text(str(LARGE))
    with console.page.expect_download() as download:
        answer(console).get_by_role("button", name="Save all.bin").click()
    saved = download.value
    assert (saved.suggested_filename, saved.path().read_bytes()) == ("all.bin", content)
    assert console.axe_violations() == []


@pytest.mark.parametrize(
    ("question", "button", "reply"),
    [(ADK_QUESTION, "Confirm", ADK_REPLY), (STRANDS_QUESTION, "Decline", STRANDS_REPLY)],
    ids=["adk", "strands"],
)
def test_a_confirmation_is_answered_with_one_button(console, question, button, reply):
    replies = []

    def script(message):
        if "taskId" not in message:
            return [task("INPUT_REQUIRED", {"text": "Shall I pay?"}, question)]
        replies.append((message["taskId"], message["parts"]))
        return [task("COMPLETED", {"text": "done"})]

    with scripted_agent(script) as agent:
        console.gateway.json("agent", "add", agent.url)
        console.sign_in("try?agent=scripted")
        say(console, "pay", "input-required")
        console.click(button)
        expect_state(console, "completed")
    assert replies == [(IDS["taskId"], [reply])]
    expect(console.field("Message")).to_be_focused()


def test_a_task_outlasts_a_failure_another_page_another_agent_and_a_reload(console):
    console.sign_in("try?agent=legacy")
    say(console, "ask", "input-required")
    asked = open_task(console)
    with console.failing("agents/legacy/messages"):
        say(console, "blue", "error")
        expect(console.field("Message")).to_have_value("blue")
    console.follow("Overview")
    console.follow("Try it")
    console.fill({"Agent": "modern"})
    say(console, "echo", "completed")
    console.fill({"Agent": "legacy"})
    expect(console.field("Message")).to_have_value("blue")
    console.page.reload()
    expect(answer(console)).to_contain_text("which one?")
    say(console, "blue", "completed")
    receipts = console.api("receipts")["items"]
    assert receipts[0]["taskId"] == asked
    assert len({(it["agent"], it["contextId"]) for it in receipts if it["contextId"]}) == 2

    say(console, "slow", "working")
    slow = open_task(console)
    console.fill({"Agent": "modern"})
    console.fill({"Agent": "legacy"})
    console.click("Cancel the task")
    expect_state(console, "canceled")
    assert [it["id"] for it in console.api("agents/legacy/tasks?status=canceled")["items"]] == [
        slow
    ]
    console.click("New conversation")
    say(console, "fail", "failed")
    assert console.api("receipts")["items"][0]["contextId"] != receipts[0]["contextId"]

    console.visit("try?agent=removed")
    say(console, "hello", "error")
    expect(answer(console)).to_contain_text('"removed"')


def test_a_held_message_goes_on_once_it_is_approved(console):
    console.sign_in("try?agent=modern")
    console.unfold("Data and metadata")
    console.fill({"Data": '{"amount": 5000}'})
    say(console, "refund", "auth-required")
    console.follow("It waits for approval")
    console.click("Approve")
    expect(console.title).to_have_text("Approvals")
    console.follow("Try it")
    expect_state(console, "completed")
    expect(answer(console).locator(".artifact")).to_contain_text('"amount": 5000')


def test_a_denied_reply_leaves_its_question_open(console):
    console.sign_in("try?agent=modern")
    say(console, "ask", "input-required")
    asked = open_task(console)
    console.unfold("Data and metadata")
    console.fill({"Data": '{"amount": 5000}'})
    say(console, "this much", "auth-required")
    console.gateway.json("approvals", "deny", open_task(console))
    expect_state(console, "rejected")
    say(console, "nothing, then", "completed")
    assert console.api("receipts")["items"][0]["taskId"] == asked


def test_among_many_agents_one_is_chosen_by_its_name(attache, browser, demo_url):
    # A declared agent is listed even if it is down, and one that is down costs no probes.
    (closed,) = free_ports(1)
    flags = [f"--agent=agent-{number:03}=http://127.0.0.1:{closed}" for number in range(100)]
    with attache.gateway(*flags) as gateway, open_console(browser, gateway) as console:
        gateway.json("agent", "add", demo_url, "--name", "agent-100")
        console.sign_in("try")
        console.fill({"Agent": "agent-100"})
        console.page.keyboard.press("Tab")
        say(console, "echo", "completed")
        assert console.api("receipts")["items"][0]["agent"] == "agent-100"
        console.follow("Keys")
        key = {"Caller": "ci", "Agents": "Only some", "It may use": "agent-001, agent-100"}
        console.submit("Create a key", key, "Create")
        assert console.api("keys")["items"][0]["rights"]["agents"] == ["agent-001", "agent-100"]


def test_a_stream_scrolls_until_the_reader_does_and_leaves_the_focus_alone(console):
    go_on = threading.Semaphore(0)

    def lines(_):
        yield task("WORKING")
        for turn in range(3):
            yield chunk({"text": "line\n" * 60}, {"text": f"end of {turn}"}, append=turn > 0)
            go_on.acquire()
        yield update("COMPLETED")

    def mark(turn):
        return answer(console).locator(".text", has_text=f"end of {turn}")

    with scripted_agent(lines) as agent:
        console.gateway.json("agent", "add", agent.url)
        console.sign_in("try?agent=scripted")
        say(console, "go")
        console.fill({"Token to forward": "half"})
        go_on.release()
        expect(mark(1)).to_be_in_viewport()
        console.page.locator(".said").scroll_into_view_if_needed()
        go_on.release(2)
        expect_state(console, "completed")
    expect(console.page.locator(".said")).to_be_in_viewport()
    expect(mark(2)).not_to_be_in_viewport()
    expect(console.field("Token to forward")).to_be_focused()


def test_a_message_goes_as_it_was_typed_or_not_at_all(console):
    received = []
    with scripted_agent(lambda it: received.append(it) or [task("COMPLETED")]) as agent:
        console.gateway.json("agent", "add", agent.url)
        console.sign_in("try?agent=scripted")
        console.unfold("Data and metadata")
        console.fill({"Message": "hello", "Metadata of that part": '{"kind": "sum"}'})
        console.click("Send")
        expect(console.page.get_by_role("alert")).to_contain_text("no data")
        console.fill({"Metadata of that part": ""})
        say(console, "    indented\n", "completed")
    assert [it["parts"] for it in received] == [[{"text": "    indented\n"}]]


@pytest.mark.parametrize(
    ("chunks", "shown"),
    [
        ([chunk({"text": "a"}), chunk({"text": "a"}, {"text": "b"})], ["a", "b"]),
        (
            [
                chunk({"text": "Let me ", "metadata": {"thought": 1}}),
                chunk({"text": "think", "metadata": {"thought": 2}}, append=True),
                chunk({"text": "Yes"}, append=True),
            ],
            ["Let me think", "Yes"],
        ),
    ],
    ids=["replaced", "of-another-kind"],
)
def test_separate_parts_of_a_stream_stay_apart(console, chunks, shown):
    with scripted_agent(lambda _: [task("WORKING"), *chunks, update("COMPLETED")]) as agent:
        console.gateway.json("agent", "add", agent.url)
        console.sign_in("try?agent=scripted")
        say(console, "go", "completed")
    expect(answer(console).locator(".text")).to_have_text(shown)
