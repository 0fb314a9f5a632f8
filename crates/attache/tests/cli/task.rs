use serde_json::json;

use crate::support::{Desk, serve};

#[test]
fn a_task_is_waited_for_followed_and_canceled() {
    let desk = Desk::new("");
    for command in ["get --wait --poll-interval 20ms", "subscribe"] {
        let task = desk.json(&format!("task {command} {}", desk.task("'stream 10' --async")));
        assert_eq!(task["status"]["state"], "TASK_STATE_COMPLETED");
        assert_eq!(task["artifacts"][0]["parts"].as_array().unwrap().len(), 10);
    }
    let slow = desk.task("slow --async");
    desk.fails(&format!("task get --wait --timeout 200ms {slow}"), 5, "A2ACLI_ERR_TIMEOUT");
    assert_eq!(desk.run(&format!("task cancel {slow}")).field("State"), "TASK_STATE_CANCELED");
}

#[test]
fn push_configs_are_made_read_and_deleted() {
    let desk = Desk::new("");
    let task = desk.task("ask");
    let config = json!({"id": "c", "taskId": task, "url": desk.url});
    assert_eq!(
        desk.json(&format!("task push-config create {task} --id c --url {}", desk.url)),
        config
    );
    assert_eq!(desk.json(&format!("task push-config get {task} c")), config);
    assert_eq!(desk.json(&format!("task push-config list {task}"))["configs"], json!([config]));
    desk.json(&format!("task push-config delete {task} c"));
    desk.fails(&format!("task push-config get {task} c"), 1, "TaskNotFoundError");
    Desk::new("--no-push").fails("task push-config list t", 1, "PushNotificationNotSupportedError");
}

#[test]
fn downloads_join_chunks_and_never_overwrite() {
    let desk = Desk::new("");
    desk.write("out/stream.txt", "mine");
    desk.json(&format!("task download --dir out {}", desk.task("'stream 2'")));
    assert_eq!(desk.read("out/stream.txt"), b"mine");
    assert_eq!(desk.read("out/stream-2.txt"), b"chunk 0chunk 1");
}

#[test]
fn downloads_stay_in_their_folder() {
    let desk = Desk::new("");
    let names = ["../up.txt", "..\\.hidden", "..", "-rf", "NUL.txt", "a\u{1b} b"];
    let parts = names.map(|name| json!({"raw": "AP8=", "filename": name}));
    let artifacts = json!([{"artifactId": "a", "parts": parts}]);
    let task =
        json!({"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": artifacts});
    let url = serve(move |_| std::future::ready(http::Response::new(task.to_string().into())));
    let saved = desk.json(&format!("task download t --dir out --transport rest --endpoint {url}"));
    let paths: Vec<_> =
        saved["files"].as_array().unwrap().iter().map(|file| &file["path"]).collect();
    assert_eq!(
        paths,
        ["out/up.txt", "out/hidden.bin", "out/a.bin", "out/rf.bin", "out/_NUL.txt", "out/a__b.bin"]
    );
    assert_eq!(desk.read("out/up.txt"), [0, 255]);
}

#[test]
fn a_url_is_fetched_only_when_asked() {
    let desk = Desk::new("");
    let url = serve(async |_| http::Response::new("contents".into()));
    let task = desk.task(&format!("--file {url}/f"));
    let listed = desk.json(&format!("task download {task}"));
    assert_eq!(listed["files"], json!([{"url": format!("{url}/f"), "artifactId": "echo"}]));
    desk.json(&format!("task download {task} --fetch-urls"));
    assert_eq!(desk.read("echo.bin"), b"contents");
}
