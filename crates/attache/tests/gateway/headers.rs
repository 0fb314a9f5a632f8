//! Headers that an agent's platform needs, and keys in a URL's query.

use attache_protocol::*;
use attache_transport::Call;
use serde_json::json;

use crate::card_site::{self, Site};
use crate::harness::*;
use crate::mcp_client::Mcp;
use crate::spy::{Spy, attempt, get, say};
use crate::toolbox::Toolbox;

const SECRET: &str = "s3cr3t-value-1";

/// All that an operator can see, and every byte that the gateway has stored.
fn everything(gateway: &mut Gateway) -> String {
    let commands = [
        &["agent", "show", "a"][..],
        &["agent", "list"],
        &["agent", "check", "a"],
        &["agent", "refresh", "a"],
        &["changes"],
        &["receipts", "list"],
    ];
    let shown =
        commands.map(|command| text(&gateway.try_run(&[command, &["-o", "json"]].concat())));
    gateway.stop();
    let files = std::fs::read_dir(gateway.data())
        .unwrap()
        .filter_map(|file| std::fs::read(file.unwrap().path()).ok());
    shown.concat() + &String::from_utf8_lossy(&Vec::from_iter(files.flatten()))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_header_goes_with_every_request_and_is_a_secret() {
    let (mut gateway, spy, toolbox) =
        (Gateway::start(&[]), Spy::start().await, Toolbox::start().await);
    let (site, header) =
        (Site::with_card(&card_site::card(&spy.url)).await, format!("X-Platform: {SECRET}"));
    gateway.log_to_data_folder();
    assert_eq!(
        gateway.add("a", &site.url, &["--header", &header])["headers"],
        json!({"x-platform": "[secret]"})
    );
    assert_eq!(site.visits(card_site::CARD)[0].headers["x-platform"], SECRET);
    spy.heard();
    spy.answer(|_, _| Some(Err(Error::new(ErrorKind::Internal, format!("bad {SECRET}")))));
    let call = Call::default().with_header("x-platform", "forged").unwrap();
    assert_eq!(
        say(&gateway, "a", &call, message("echo")).await.unwrap_err().message(),
        "bad [secret]"
    );
    let heard = spy.heard();
    assert!(
        heard.contains(&format!("x-platform: {SECRET}\n")) && !heard.contains("forged"),
        "{heard}"
    );

    gateway.run(&["mcp", "add", &toolbox.url, "--name", "box", "--header", &header]);
    let mcp = Mcp::anonymous(&gateway);
    mcp.respond(mcp.relayed_tools().await[0]["name"].as_str().unwrap(), json!({})).await;
    assert_eq!(toolbox.heard("tools/call")[0].0["x-platform"], SECRET);

    for (flags, cause) in [
        (&["--header", "A2A-Version: 0.3"][..], "header of the protocol"),
        (&["--header", "Content-Length: 1"], "header of the protocol"),
        (&["--session-header", "Host"], "header of the protocol"),
        (&["--header", "no colon"], "'Name: value'"),
        (&["--header", "a: 1", "--header", "A: 2"], "given twice"),
        (&["--header", "a: 1\r\nb: 2"], "line break"),
        (&["--header", "Authorization: x", "--bearer", "y"], "not both"),
        (&["--url", "http://127.0.0.1:9"], "give --header again"),
    ] {
        let said = text(&gateway.try_run(&[&["agent", "update", "a"], flags].concat()));
        assert!(said.contains(cause), "{said}");
    }
    assert!(!everything(&mut gateway).contains(SECRET));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_in_a_query_is_sent_and_neither_shown_nor_stored_in_clear() {
    let (mut gateway, spy) = (Gateway::start(&[]), Spy::start().await);
    gateway.log_to_data_folder();
    let (card, endpoint) = (
        format!("{}{}?code={SECRET}", spy.url, card_site::CARD),
        format!("{}/?code={SECRET}", spy.url),
    );
    gateway.add("a", &card, &["--endpoint", &endpoint]);
    say(&gateway, "a", &Call::default(), message("echo")).await.unwrap();
    assert!(spy.heard().contains(&format!("query: code={SECRET}")));
    let failed =
        text(&gateway.try_run(&["agent", "add", &format!("{}/none.json?code={SECRET}", spy.url)]));
    assert!(failed.contains("none.json") && !failed.contains(SECRET), "{failed}");
    let seen = everything(&mut gateway);
    assert_eq!(seen.find(SECRET).map(|at| &seen[seen.floor_char_boundary(at - 200)..at]), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_session_is_constant_within_a_context_and_differs_between_contexts() {
    let (mut gateway, spy, call) =
        (Gateway::start(&["--probe-interval", "1000d"]), Spy::start().await, Call::default());
    gateway.add("a", &spy.url, &["--session-header", "X-Session"]);
    let session = || {
        let heard = spy.heard();
        let sessions =
            Vec::from_iter(heard.lines().filter_map(|line| line.strip_prefix("x-session: ")));
        assert!(sessions.len() == 1 && sessions[0].len() >= 33, "{heard}");
        sessions[0].to_owned()
    };
    let mut all = vec![session()];
    for context in ["", "", "c"] {
        let task =
            say(&gateway, "a", &call, message("ask").with_context_id(context)).await.unwrap();
        let first = session();
        gateway.crash_and_restart();
        attempt(&gateway.client("a", JSON_RPC), &call, get(&task.id)).await.unwrap();
        assert_eq!(session(), first);
        say(&gateway, "a", &call, message("echo").with_context_id(&task.context_id)).await.unwrap();
        assert_eq!((session(), all.contains(&first)), (first.clone(), false));
        all.push(first);
    }
}
