use attache_protocol::Dialect;
use serde_json::{Value, json};

use crate::support::{Desk, Ran, serve};

#[test]
fn every_dialect_is_spoken_and_named() {
    let desk = Desk::new("");
    for Dialect { binding, version } in Dialect::ALL {
        let flags = format!("--transport {binding} --a2a-version {version}");
        let ran = desk.run(&format!("send 'echo hi' {flags}"));
        assert_eq!(
            format!("{} {}", ran.field("Binding"), ran.field("Version")),
            format!("{binding} {version}")
        );
        assert!(
            ran.out.ends_with("State: TASK_STATE_COMPLETED\nArtifact: echo\nText:\necho hi\n\n"),
            "{ran:?}"
        );
        desk.fails(&format!("task get missing {flags}"), 1, "TaskNotFoundError");
        desk.fails(&format!("send crash --stream {flags}"), 1, "InternalError");
    }
}

#[test]
fn the_step_down_to_03_and_its_losses_are_told() {
    let desk = Desk::new("--a2a-version 0.3");
    let ran = desk.run("send hi --media-type text/markdown");
    assert!(
        ran.err.contains("A2A 0.3") && ran.err.contains("/message/parts/0/mediaType"),
        "{ran:?}"
    );
    desk.fails("send hi --a2a-version 1.0", 1, "VersionNotSupportedError");
}

#[test]
fn parts_keep_their_order_and_their_numbers() {
    let desk = Desk::new("");
    desk.write("a.png", [0, 255]);
    desk.write("d.json", "\u{feff}{\r\n\"n\":9007199254740993}\r\n");
    let line = "send --file a.png one --data d.json --text -two --media-type text/x-y --file https://f.invalid/r";
    assert_eq!(
        desk.json(line)["task"]["artifacts"][0]["parts"],
        json!([
            {"raw": "AP8=", "filename": "a.png", "mediaType": "image/png"},
            {"text": "one"},
            {"data": {"n": 9007199254740993_u64}},
            {"text": "-two", "mediaType": "text/x-y"},
            {"url": "https://f.invalid/r"},
        ])
    );
}

#[test]
fn a_stream_has_the_same_content_whether_or_not_the_agent_streams() {
    for flags in ["", "--no-streaming"] {
        let ran = Desk::new(flags).run("send 'stream 3' --stream -o json");
        let events: Vec<Value> = ran.out.lines().map(|line| line.parse().unwrap()).collect();
        let parts = events
            .iter()
            .filter_map(|event| event["artifactUpdate"]["artifact"]["parts"].as_array());
        let text: String = parts.flatten().map(|part| part["text"].as_str().unwrap()).collect();
        assert_eq!(text, "chunk 0chunk 1chunk 2", "{ran:?}");
        assert_eq!(
            events.last().unwrap()["statusUpdate"]["status"]["state"],
            "TASK_STATE_COMPLETED"
        );
    }
}

#[test]
fn the_printed_command_resumes_the_task_and_shows_no_secret() {
    let desk = Desk::new("");
    for stream in ["", "--stream"] {
        let asked =
            desk.run(&format!("send ask {stream} --bearer hush --debug --extension \"urn:a b'c\""));
        assert!(!format!("{asked:?}").contains("hush"));
        assert!(asked.err.contains("needs the same credential"), "{asked:?}");
        let done = desk.run(asked.field("Resume").strip_prefix("attache ").unwrap());
        assert_eq!(
            (done.field("Task"), done.field("State")),
            (asked.field("Task"), "TASK_STATE_COMPLETED")
        );
    }
}

#[test]
fn an_agents_text_cannot_steer_the_terminal() {
    let desk = Desk::new("");
    let text = "a\x1b[31mb\x1b]0;title\x07c\r\u{9b}\u{202e}d";
    let ran = Ran::of(desk.command("send").arg(text));
    assert!(ran.out.ends_with("Text:\nabcd\n\n"), "{ran:?}");
    let ran = Ran::of(desk.command("send -o json").arg(text));
    assert!(ran.out.is_ascii() && !ran.out.contains('\x1b'), "{ran:?}");
    assert_eq!(ran.out.parse::<Value>().unwrap()["task"]["artifacts"][0]["parts"][0]["text"], text);
}

#[test]
fn an_api_key_goes_where_the_card_says_and_the_receipt_is_shown() {
    let desk = Desk::new("");
    let url = serve(async |request| {
        let names = ["authorization", "attache-key", "x-own"].into_iter();
        let seen = names.filter_map(|name| {
            Some(format!("{name}={}", request.headers().get(name)?.to_str().ok()?))
        });
        let message = json!({"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": seen.collect::<String>()}]});
        let body = json!({"jsonrpc": "2.0", "id": 1, "result": {"message": message}}).to_string();
        http::Response::builder().header("attache-receipt", "r-1").body(body.into()).unwrap()
    });
    desk.write("key", "\u{feff}k\r\n");
    let bearer = json!({"httpAuthSecurityScheme": {"scheme": "Bearer"}});
    let header = |name| json!({"apiKeySecurityScheme": {"location": "header", "name": name}});
    for (schemes, expected) in [
        (json!({"a": bearer}), "authorization=Bearer k"),
        (json!({"a": bearer, "b": header("Attache-Key")}), "attache-key=k"),
        (json!({"a": header("X-Own")}), "x-own=k"),
    ] {
        let interface = json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
        let card =
            json!({"name": "n", "supportedInterfaces": [interface], "securitySchemes": schemes});
        desk.write("card.json", card.to_string());
        let ran = desk.run("send -a card.json hi --api-key @key");
        assert!(ran.out.ends_with(&format!("Text:\n{expected}\n\n")), "{ran:?}");
        assert_eq!(ran.field("Receipt"), "r-1");
    }
}

#[test]
fn debug_prints_the_wire_on_every_binding_without_secrets_or_controls() {
    let desk = Desk::new("");
    for (binding, target) in [
        ("JSONRPC", "/ HTTP/1.1"),
        ("HTTP+JSON", "/message:stream HTTP/1.1"),
        ("GRPC", "/SendStreamingMessage HTTP/2.0"),
    ] {
        let line = format!("send --stream --transport {binding} --bearer hush-hush -o json");
        let run = |flags: &[&str]| {
            Ran::of(desk.command(&line).args(flags).arg("echo hush-hush \u{9b}\u{202e}"))
        };
        let ran = run(&["--debug"]);
        let has = |start: &str, text: &str| {
            ran.err.lines().any(|it| it.starts_with(start) && it.contains(text))
        };
        assert!(has("1> GET", "agent-card.json") && has("1< ", "attache-demo"), "{ran:?}");
        assert!(has("2> POST", target) && has("2> authorization: ", "[secret]"), "{ran:?}");
        assert!(
            has("2> ", r"echo [secret] \u{9b}\u{202e}") && has("2< ", "TASK_STATE_COMPLETED"),
            "{ran:?}"
        );
        assert!(!ran.err.contains("hush") && ran.out.lines().all(|it| it.starts_with('{')));
        assert!(!run(&[]).err.contains("1> "));
    }
    let failed = desk.run("task get nothing --transport GRPC --debug");
    assert!(
        failed.err.contains("2< grpc-status: 5") && failed.err.contains("TASK_NOT_FOUND"),
        "{failed:?}"
    );
}
