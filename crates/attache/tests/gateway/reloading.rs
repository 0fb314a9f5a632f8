//! SIGHUP reads the settings file again.

use attache_protocol::*;
use attache_transport::Call;

use crate::harness::*;
use crate::scripted::*;
use crate::spy::{refusal, say};

#[tokio::test(flavor = "multi_thread")]
async fn a_reload_cuts_no_stream_and_a_bad_file_changes_nothing() {
    let (puppet, other, file) = (
        Puppet::start(JSON_RPC, true).await,
        demo_agent(&[JSON_RPC]).await,
        tempfile::NamedTempFile::new().unwrap(),
    );
    let kept = format!("agents.a.url = '{}'\n", puppet.url);
    std::fs::write(&file, &kept).unwrap();
    let mut gateway = Gateway::start(&["--config", file.path().to_str().unwrap()]);
    gateway.log_to_data_folder();
    let reload = async |text: String, logged: &str| {
        let log = || std::fs::read_to_string(gateway.data().join("log")).unwrap();
        let before = log().len();
        std::fs::write(&file, text).unwrap();
        gateway.signal("HUP");
        eventually(logged, async || log()[before..].contains(logged).then_some(())).await;
    };
    let mut events = stream(&gateway.client("a", JSON_RPC), &Call::default()).await;
    let task = take(&mut events, 1).await[0].ids().0.to_owned();

    let key = format!("atk_{}", "a".repeat(32));
    let more = format!(
        "{kept}agents.a.timeout = '5m'\nagents.b.url = '{other}'\nkeys.ci.secret = '{key}'\n"
    );
    reload(
        format!("{more}rules = [{{name = 'r', when = '1 +', action = 'deny'}}]"),
        "not reloaded",
    )
    .await;
    assert_eq!(
        refusal(say(&gateway, "b", &Call::default(), message("echo")).await),
        ErrorKind::AgentNotFound
    );
    reload(format!("{more}workers = 1\ndrain = '1s'"), "need a restart: workers, drain").await;
    say(&gateway, "b", &as_caller(&key), message("echo")).await.unwrap();
    reload(kept, "are reloaded").await;
    assert_eq!(
        refusal(say(&gateway, "b", &Call::default(), message("echo")).await),
        ErrorKind::AgentNotFound
    );
    assert_eq!(
        refusal(say(&gateway, "a", &as_caller(&key), message("echo")).await),
        ErrorKind::Unauthenticated
    );

    puppet.emit(&task, &[status(TaskState::Completed)]);
    assert_eq!(
        rest(&mut events).await.last().unwrap().status().unwrap().state,
        TaskState::Completed
    );
}
