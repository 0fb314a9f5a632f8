//! What the specification asks of the demo agent, beyond the official clients' scenarios.

use std::sync::mpsc;
use std::time::Duration;

use http_body_util::BodyExt;
use serde_json::Value;

use crate::support::{Desk, serve};

#[test]
fn lists_are_filtered_ordered_and_paged() {
    let desk = Desk::new("");
    let [first, second, third] =
        ["ask", "hi", "fail"].map(|text| desk.task(&format!("{text} --context-id c")));
    let elsewhere = desk.task("hi");
    desk.task(&format!("blue --task-id {first}"));
    let list = |flags: &str| {
        let page = desk.json(&format!("task list {flags}"));
        let tasks = page["tasks"].as_array().unwrap().iter();
        let ids: Vec<_> = tasks.map(|task| task["id"].as_str().unwrap().to_owned()).collect();
        (ids, page["nextPageToken"].as_str().unwrap().to_owned())
    };
    let (ids, token) = list("--context-id c --page-size 2");
    assert_eq!(ids, [&*first, &third]);
    assert_eq!(
        list(&format!("--context-id c --page-token {token}")),
        (vec![second.clone()], "".into())
    );
    assert_eq!(list("--status completed").0, [first, elsewhere, second]);
    assert_eq!(list("--since 2999-01-01T00:00:00Z").0, [""; 0]);
    desk.fails("task list --page-token junk", 1, "InvalidParamsError");
}

#[test]
fn follow_ups_need_an_open_task_and_its_context() {
    let desk = Desk::new("");
    let task = desk.task("ask");
    desk.fails("send hi --task-id missing", 1, "TaskNotFoundError");
    desk.fails(&format!("send hi --task-id {task} --context-id other"), 1, "InvalidParamsError");
    desk.task(&format!("blue --task-id {task}"));
    let error = desk.fails(&format!("send hi --task-id {task}"), 1, "UnsupportedOperationError");
    assert_eq!(error["a2aCode"], -32004);
    desk.fails(&format!("task cancel {task}"), 1, "TaskNotCancelableError");
    let history = desk.json(&format!("task get {task} --history 2"))["history"].take();
    let texts: Vec<_> =
        history.as_array().unwrap().iter().map(|one| &one["parts"][0]["text"]).collect();
    assert_eq!(texts, ["which one?", "blue"]);
}

#[test]
fn a_webhook_gets_both_headers_and_the_payload_of_its_version() {
    let desk = Desk::new("");
    for (version, pointer, state) in [
        ("1.0", "/statusUpdate/status/state", "TASK_STATE_CANCELED"),
        ("0.3", "/status/state", "canceled"),
    ] {
        let (sender, deliveries) = mpsc::channel();
        let hook = serve(move |request| {
            let sender = sender.clone();
            async move {
                let (head, body) = request.into_parts();
                sender.send((head.headers, body.collect().await.unwrap().to_bytes())).unwrap();
                http::Response::default()
            }
        });
        let task = desk.task("ask");
        let secrets = "--token t --auth-credentials s";
        desk.json(&format!(
            "task push-config create {task} --url {hook} {secrets} --a2a-version {version}"
        ));
        desk.json(&format!("task cancel {task}"));
        let (headers, body) = deliveries.recv_timeout(Duration::from_secs(60)).unwrap();
        assert_eq!(headers["x-a2a-notification-token"], "t");
        assert_eq!(headers["authorization"], "Bearer s");
        assert_eq!(
            serde_json::from_slice::<Value>(&body).unwrap().pointer(pointer).unwrap(),
            state
        );
    }
}
