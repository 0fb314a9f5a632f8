use attache_check::radar::Label;

use crate::{NEW_CALL, OLD_CALL, assert_labels, file, project};

#[test]
#[rustfmt::skip]
fn each_kind_of_marker_tells_the_version() {
    assert_labels(&[
        ("0.2", "a.json", r#"{"method": "tasks/send"}"#),
        ("0.2", "a.md", "GET /.well-known/agent.json, then call `message/send`."),
        ("0.3", "a.md", "GET /.well-known/agent-card.json or /.well-known/agent.json"),
        ("0.3", "a.json", OLD_CALL),
        ("1.0", "a.json", NEW_CALL),
        ("0.3", "a.sh", r#"curl -d "{\"method\":\"message/stream\"}""#),
        ("0.3", "a.html", "<pre>{&quot;method&quot;: &quot;message/send&quot;}</pre>"),
        ("0.3", "a.md", "在A2A协议中，客户端调用tasks/get查询任务。"),
        ("1.0", "a.md", "在A2A协议中，名片用supportedInterfaces列出接口。"),
        ("1.0", "a.md", "A2A客户端调用SendMessage方法发送消息。"),
        ("1.0", "a.md", "An A2A client calls `SendMessage`."),
        ("0.2", "a.json", r#"{"name": "x", "url": "u", "capabilities": {"streaming": true}, "skills": []}"#),
        ("0.3", "a.json", r#"{"name": "x", "url": "u", "protocolVersion": "0.3.0", "defaultInputModes": []}"#),
        ("0.3", "a.py", "AgentCard(name='x', url=URL, default_input_modes=['text'])"),
        ("1.0", "a.json", r#"{"name": "x", "supportedInterfaces": [{"url": "u", "protocolBinding": "GRPC"}], "defaultInputModes": []}"#),
        ("0.3", "a.yaml", "agentCard:\n  preferredTransport: GRPC"),
        ("0.3", "a.ts", "// a2a\nif (task.status.state === 'input-required') ask();"),
        ("0.3", "a.json", r#"{"parts": [{"kind": "text", "text": "hi"}]}"#),
        ("1.0", "a.json", r#"{"artifacts": [], "status": {"state": "TASK_STATE_COMPLETED"}}"#),
        ("0.3", "a.http", "POST /v1/message:send\n\n{\"role\": \"ROLE_USER\"}"),
        ("1.0", "a.http", "POST /message:send\n\n{\"role\": \"ROLE_USER\"}"),
        ("0.3", "a.proto", "package a2a.v1;\nenum TaskState { TASK_STATE_WORKING = 2; }"),
        ("1.0", "a.proto", "package lf.a2a.v1;\nenum TaskState { TASK_STATE_WORKING = 2; }"),
        ("0.3", "a.js", "headers['X-A2A-Extensions'] = uris"),
        ("1.0", "a.go", r#"req.Header.Set("A2A-Version", "1.0")"#),
        ("0.3", "a.yaml", "agentCard:\n  flows:\n    implicit:\n      authorizationUrl: u"),
        ("1.0", "a.yaml", "agentCard:\n  flows:\n    deviceCode:\n      deviceAuthorizationUrl: u"),
        ("1.0", "a.cpp", "#include <a2a.grpc.pb.h>\nlf::a2a::v1::Task get(PreferredTransport by);"),
        ("0.3", "a.go", "card := a2a.AgentCard{PreferredTransport: grpc}"),
        ("mixed", "a.md", "A2A: list `supportedInterfaces`, then call `message/send`."),
    ]);
}

#[test]
#[rustfmt::skip]
fn other_software_with_the_same_words_is_none() {
    assert_labels(&[
        ("none", "win.c", "SendMessage(window, WM_CLOSE, 0, 0); GetTask(id); // colour #a2a2a2"),
        ("none", "sqs.json", r#"{"Action": "SendMessage", "method": "SendMessage", "messageId": "7"}"#),
        ("none", "bot.py", r#"call("sendMessage", {"message_id": 4, "parts": [], "state": "failed"})"#),
        ("none", "mcp.ts", r#"rpc({"jsonrpc": "2.0", "method": "tasks/get"}); state = "working""#),
        ("none", "mcp.md", "Unlike A2A, MCP has `tasks/get`, `tasks/cancel` and `tasks/result`."),
        ("none", "wechat.md", "A2A 机器人 POST https://example.com/cgi-bin/message/send"),
        ("none", "Guard.java", r#"hasRole("ROLE_USER"); hasRole("ROLE_AGENT");"#),
        ("none", "gemini.py", r#"# for A2A\n{"role": "user", "parts": [{"text": "hi"}]}"#),
        ("none", "go.sum", "example.com/x v1.0.0 h1:9fa2a1c+a2a+Q= state: 'working'"),
        ("none", "claims.md", "# Our agent fully supports A2A 1.0"),
        ("none", "chat.go", "// An A2A bridge is planned.\nfunc SendMessage(text string) {}"),
        ("none", "pyproject.toml", "dependencies = [\"python-a2a-sdk==0.3\", \"a2a-sdk-extras==0.2\"]"),
    ]);
}

#[test]
fn a_marker_has_its_line_and_replacement() {
    let text = "A2A\n`message/stream`\n\nstate: 'input-required'\nRole.agent\ntasks/resubscribe";
    let markers = file("a.md", text).markers;
    let found: Vec<_> =
        markers.iter().map(|m| (m.line, m.replacement.as_deref().unwrap())).collect();
    let expected = [
        (2, "SendStreamingMessage"),
        (4, "TASK_STATE_INPUT_REQUIRED"),
        (5, "ROLE_AGENT"),
        (6, "SubscribeToTask"),
    ];
    assert_eq!(found, expected);
}

#[test]
fn protobuf_spellings_in_an_old_project_are_not_1_0() {
    let code = ("grpc.py", "from a2a import pb\nstate = pb.TASK_STATE_WORKING");
    assert_eq!(project(&[code, ("requirements.txt", "a2a-sdk==0.3.4")]).version, Label::V03);
    assert_eq!(project(&[code, ("requirements.txt", "a2a-sdk==1.0.2")]).version, Label::V1);
}

#[test]
fn a_leftover_is_outdated_but_does_not_make_a_project_mixed() {
    let names: Vec<_> = (0..10).map(|index| format!("{index}.json")).collect();
    let mut files = vec![("left.json", OLD_CALL)];
    files.extend(names.iter().map(|name| (&**name, NEW_CALL)));
    let large = project(&files);
    assert_eq!((large.version, large.outdated_files().count()), (Label::V1, 1));
    assert_eq!(project(&files[..10]).version, Label::Mixed);
}

#[test]
fn stale_comments_are_outdated_but_do_not_make_a_project_mixed() {
    let sdk = ("requirements.txt", "a2a-sdk>=1.0");
    let comments =
        [("a.py", "import a2a\nrun()  # message/send"), ("b.ts", "/** A2A\n * message/stream */")];
    let stale = project(&[sdk, comments[0], comments[1]]);
    assert_eq!((stale.version, stale.outdated_files().count()), (Label::V1, 2));
    assert_eq!(project(&comments).version, Label::V03);
    assert_eq!(project(&[sdk, ("a.py", "a2a.call('message/send')  # a2a")]).version, Label::Mixed);
}

#[test]
#[rustfmt::skip]
fn a_sentence_that_only_claims_a_version_is_no_marker() {
    assert_labels(&[
        ("none", "a.md", "Our A2A agent is compliant (`protocolVersion: 1.0`)."),
        ("none", "a.md", "We support A2A-Version: 1.0 and more."),
        ("none", "a.md", "Built on a2a-sdk 1.0.2, at last."),
        ("none", "a.py", "# A2A protocolVersion: 0.3"),
        ("0.3", "a.md", "This is A2A protocolVersion: 1.0. Call `message/send`."),
        ("1.0", "a.md", "Run `pip install a2a-sdk==1.0.2`."),
        ("1.0", "a.md", "```\nA2A-Version: 1.0\n```"),
    ]);
}

#[test]
fn a_mixed_project_has_the_share_of_each_version() {
    let files = [("a.json", NEW_CALL), ("b.json", NEW_CALL), ("c.json", OLD_CALL)];
    let shares = project(&files).shares;
    let shares: Vec<_> = shares.iter().map(|it| (it.version, it.files, it.percent)).collect();
    assert_eq!(shares, [(Label::V1, 2, 67), (Label::V03, 1, 33)]);
    assert!(project(&files[..2]).shares.is_empty());
}

#[test]
fn old_tests_docstrings_and_state_names_in_sentences_do_not_make_a_project_mixed() {
    let found = project(&[
        ("requirements.txt", "a2a-sdk>=1.0"),
        ("tests/call.json", OLD_CALL),
        ("a.py", "\"\"\"An A2A agent.\n\nIt takes message/send.\n\"\"\""),
        ("README.md", "The A2A task is then `input-required`."),
    ]);
    assert_eq!((found.version, found.outdated_files().count()), (Label::V1, 3));
}
