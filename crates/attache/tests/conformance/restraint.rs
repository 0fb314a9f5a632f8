//! What is allowed does not fail, and what was not seen does not pass.

use attache_check::conformance::Outcome;
use serde_json::json;

use crate::faulty::{Faulty, How, Setup};
use crate::result;

#[tokio::test(flavor = "multi_thread")]
async fn what_the_specification_allows_does_not_fail() {
    let purges = How::Request(|q| {
        if q.is("GetTask") {
            q.json["params"]["id"] = "purged".into();
        }
    });
    let keeps_old_names = How::Request(|q| {
        if q.is("tasks/get") {
            q.json["method"] = "GetTask".into();
        }
    });
    let lacks_options = How::Request(|q| {
        if q.is("tasks/resubscribe") || q.is("tasks/pushNotificationConfig/list") {
            q.fail(-32601);
        }
    });
    let in_a_container = How::Notification(|q| q.fail(0));
    let cases = [
        (Setup::Bare, purges, "task.get", Outcome::Skip),
        (Setup::Rpc, keeps_old_names, "version.methods", Outcome::Pass),
        (Setup::Old, lacks_options, "push.list", Outcome::Skip),
        (Setup::Rpc, in_a_container, "push.delivery", Outcome::Skip),
    ];
    let runs = cases.map(async |(setup, how, id, expected)| {
        let report = Faulty::start(setup, how).await.check(|_| {}).await;
        assert_eq!(
            (report.summary.failed, result(&report, id)),
            (0, expected),
            "{id}: {:#?}",
            report.failures()
        );
    });
    futures_util::future::join_all(runs).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_webhook_at_an_address_that_the_user_vouches_for_has_to_be_called() {
    let agent = Faulty::start(Setup::Old, How::Notification(|q| q.fail(0))).await;
    let dead_end = format!("{}/hook/nowhere/", agent.url).parse().ok();
    let report = agent.check(|plan| plan.receiver_url = dead_end).await;
    assert_eq!(result(&report, "push.delivery"), Outcome::Fail);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_was_not_seen_does_not_pass() {
    let says_nothing = How::Answer(|q, a| {
        if !q.path.starts_with("/.well-known/") {
            (a.status, a.json) = (http::StatusCode::OK, json!({}));
        }
    });
    let always_waits = How::Request(|q| {
        if let Some(flag) = q.json.pointer_mut("/params/configuration/returnImmediately") {
            *flag = false.into();
        }
    });
    let has_no_artifacts = How::Answer(|_, a| {
        if let Some(artifacts) = a.json.pointer_mut("/result/artifacts") {
            *artifacts = json!([]);
        }
    });
    let cases = [
        (Setup::Both, says_nothing, &["history.list", "equivalence.errors"][..]),
        (Setup::Rpc, always_waits, &["task.immediate"]),
        (Setup::Bare, has_no_artifacts, &["history.list-artifacts"]),
    ];
    for (setup, how, ids) in cases {
        let agent = Faulty::start(setup, how).await;
        let report = agent.check(|_| {}).await;
        for id in ids {
            assert_ne!(result(&report, id), Outcome::Pass, "{id}");
        }
    }
}

#[tokio::test]
async fn a_row_has_only_the_acts_ids_of_its_binding() {
    let report =
        Faulty::start(Setup::Both, How::Sound).await.check(|plan| plan.prompt = None).await;
    let rows = report.checks.iter().filter(|check| check.id == "errors.get-missing");
    let acts: Vec<_> = rows.map(|check| check.acts.join(" ")).collect();
    assert_eq!(acts, ["CORE-ERR-001", "CORE-ERR-001 REST-STATUS-001"]);
}
