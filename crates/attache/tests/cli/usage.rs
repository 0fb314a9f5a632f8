use crate::support::{Desk, Ran};

#[test]
fn failures_have_their_codes() {
    let desk = Desk::new("");
    for line in [
        "send",
        "send hi --nope",
        "send --media-type a/b hi",
        "send hi --metadata []",
        "send hi --timeout -1",
        "send --file missing",
        "send hi --stream --async",
        "send hi --task-id ''",
        "send hi --bearer @missing",
    ] {
        desk.fails(line, 2, "A2ACLI_ERR_USAGE");
    }
    desk.fails(&format!("send hi -a {}/elsewhere", desk.url), 3, "A2ACLI_ERR_CARD_NOT_FOUND");
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    desk.fails(
        &format!("send hi -a {}", closed.local_addr().unwrap()),
        3,
        "A2ACLI_ERR_UNREACHABLE",
    );
    assert_eq!(desk.run("send fail").code, 0);
}

#[test]
fn settings_come_from_flags_then_variables_then_files() {
    let desk = Desk::new("");
    let context = |flags: &str, variables: &[(&str, &str)]| {
        let mut command = desk.command(&format!("send -a {} hi {flags}", desk.url));
        Ran::of(command.envs(variables.to_vec())).field("Context").to_owned()
    };
    desk.write(".config/a2a-cli/.env", "A2ACLI_CONTEXT_ID=global");
    assert_eq!(context("", &[]), "global");
    desk.write(".env", "\u{feff}A2ACLI_CONTEXT_ID=\"local\"\r\nanother program's line\r\n");
    assert_eq!(context("", &[]), "local");
    desk.write("named", "A2ACLI_CONTEXT_ID=named");
    assert_eq!(context("--config named", &[]), "named");
    let variables = [("A2ACLI_CONTEXT_ID", "variable")];
    assert_eq!(context("--config named", &variables), "variable");
    assert_eq!(context("--context-id flag", &variables), "flag");
}

#[test]
fn variables_set_switches_and_the_format_but_never_streaming() {
    let desk = Desk::new("");
    let variables = [("A2ACLI_ASYNC", "1"), ("A2ACLI_OUTPUT", "json"), ("A2ACLI_STREAM", "true")];
    for (flags, state) in [("", "TASK_STATE_SUBMITTED"), ("--wait", "TASK_STATE_COMPLETED")] {
        let ran = Ran::of(desk.command(&format!("send hi {flags}")).envs(variables));
        assert_eq!(ran.out.parse::<serde_json::Value>().unwrap()["task"]["status"]["state"], state);
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let desk = Desk::new("");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let ran = Ran::of(desk.command("send 'stream 100' --stream").stdout(writer));
    assert_eq!((ran.code, &*ran.err), (141, ""));
}

#[test]
fn schemas_and_completions_are_printed() {
    let desk = Desk::new("");
    assert!(desk.json("schema json")["$defs"]["Task"].is_object());
    assert!(desk.json("schema openapi")["paths"]["/message:send"].is_object());
    assert!(desk.run("completion bash").out.contains("--agent-card"));
}
