//! Agents that hang, talk nonsense or repeat secrets, and what a run leaves undone by default.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use attache_check::conformance::{Outcome, Plan};
use attache_transport::{Agent, Call, Client, ClientOptions, Credential};
use http::StatusCode;
use serde_json::{Value, json};

use crate::faulty::{Faulty, How, Setup};
use crate::front::Front;
use crate::result;

const NEVER: Duration = Duration::from_hours(1);

fn impatient(plan: &mut Plan) {
    (plan.timeout, plan.task_timeout) = (Duration::from_secs(2), Duration::from_secs(1));
}

#[tokio::test]
async fn by_default_no_message_is_sent_and_what_needs_one_is_skipped() {
    let agent = Faulty::start(Setup::Both, How::Sound).await;
    let report = agent.check(|plan| plan.prompt = None).await;
    assert!(report.summary.passed > 50 && report.summary.failed == 0, "{}", report.summary);
    for request in agent.seen.lock().iter() {
        let is_send =
            request.path.contains("/message:") || request.json.to_string().contains("Send");
        assert!(!is_send || request.json.is_null(), "{} {}", request.path, request.json);
    }
    for check in report.checks.iter().filter(|check| check.area == "task") {
        assert_eq!(
            (check.result, &*check.detail),
            (Outcome::Skip, "it needs a task; give --prompt TEXT")
        );
    }
}

#[tokio::test]
async fn a_private_file_is_offered_only_on_request_and_no_task_is_left_open() {
    let agent = Faulty::start(Setup::Rpc, How::Sound).await;
    let report = agent.check(|_| {}).await;
    for id in ["media.private-file", "push.private-webhook"] {
        assert_eq!(result(&report, id), Outcome::Skip);
    }
    let parts =
        |request: &crate::faulty::Request| request.json["params"]["message"]["parts"].to_string();
    assert!(!agent.seen.lock().iter().any(|request| parts(request).contains("url")));

    let mut options = ClientOptions::default();
    options.credential = Some(Credential::Bearer(attache::demo::TOKEN.into()));
    options.endpoint = Some(agent.url.clone());
    let client = Client::connect(&agent.url, &options).await.unwrap();
    let tasks = client.list_tasks(&Call::default(), Default::default()).await.unwrap().tasks;
    assert_eq!(tasks.iter().map(|task| task.state().is_terminal()).collect::<Vec<_>>(), [true; 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_hangs_fails_checks() {
    let hangs = [
        ("discovery.card", How::Request(|q| q.delay = NEVER)),
        (
            "card.reachable",
            How::Request(|q| q.delay = if q.json.is_null() { q.delay } else { NEVER }),
        ),
        (
            "errors.cancel-missing",
            How::Request(|q| q.delay = if q.is("CancelTask") { NEVER } else { q.delay }),
        ),
        (
            "task.send",
            How::Request(|q| q.delay = if q.is("SendMessage") { NEVER } else { q.delay }),
        ),
    ];
    let runs = hangs.map(async |(id, how)| {
        let report = Faulty::start(Setup::Rpc, how).await.check(impatient).await;
        assert_eq!(result(&report, id), Outcome::Fail, "{id}: {:#?}", report.failures());
    });
    futures_util::future::join_all(runs).await;
}

#[tokio::test]
async fn a_caller_that_is_turned_away_gets_skips_and_no_failures() {
    let limited = How::Answer(|q, a| {
        a.status = if q.path == "/" { StatusCode::TOO_MANY_REQUESTS } else { a.status }
    });
    for (how, reason) in [(How::Sound, "credential"), (limited, "rate")] {
        let report =
            Faulty::start(Setup::Rpc, how).await.check(|plan| plan.call = Call::default()).await;
        assert_eq!(report.refused.is_some(), reason == "credential");
        assert!(report.obstacle().unwrap().contains(reason), "{:?}", report.obstacle());
        assert_eq!(
            (report.summary.failed, result(&report, "errors.get-missing")),
            (0, Outcome::Skip)
        );
    }
}

#[tokio::test]
async fn a_credential_that_only_sends_refuse_is_reported_too() {
    let may_only_read = How::Request(|q| {
        if q.is("SendMessage") {
            q.set("authorization", "another");
        }
    });
    let report = Faulty::start(Setup::Rpc, may_only_read).await.check(|_| {}).await;
    let said = "the agent refused the credential on JSONRPC 1.0: SendMessage got HTTP 401";
    assert_eq!((report.refused.as_deref(), report.obstacle()), (Some(said), None));
    assert!(report.prompt_was_refused() && report.html().contains(said));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_closes_after_a_500_fails_no_other_check() {
    let crashes = How::Answer(|_, a| {
        if a.status == StatusCode::BAD_REQUEST {
            a.status = StatusCode::INTERNAL_SERVER_ERROR;
        }
    });
    let mut failed = Vec::new();
    for front in [None, Some(Front::ClosesAfter500)] {
        let report = Faulty::start(Setup::Rest, crashes).await.check_through(front, |_| {}).await;
        let failures = report.failures().into_iter();
        failed.push(
            failures.map(|it| (it.id.clone(), it.detail.contains("no usable"))).collect::<Vec<_>>(),
        );
    }
    assert!(failed[0].contains(&("errors.bad-json".into(), false)), "{failed:?}");
    assert_eq!(failed[0], failed[1]);
}

#[tokio::test]
async fn notifications_may_come_by_way_of_another_address() {
    let agent =
        Faulty::start(Setup::Old, How::Notification(|q| q.set("authorization", "changed"))).await;
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let tunnel = format!("{}/hook/127.0.0.1:{port}/", agent.url).parse().ok();
    let report = agent.check(|plan| (plan.receiver_port, plan.receiver_url) = (port, tunnel)).await;
    // The change that the tunnel makes shows that they went through it.
    let results = ["push.delivery", "push.authentication"].map(|id| result(&report, id));
    assert_eq!(results, [Outcome::Pass, Outcome::Fail]);
}

/// Replaces about one value in `rarity`.
fn scramble(json: &mut Value, random: &mut fastrand::Rng, rarity: u32) {
    let junk =
        [json!(null), json!(-1.5), json!(""), json!("../\u{0}é"), json!([[]]), json!({"task": {}})];
    match json {
        _ if random.u32(..rarity) == 0 => *json = random.choice(junk).unwrap(),
        Value::Array(items) => items.iter_mut().for_each(|item| scramble(item, random, rarity)),
        Value::Object(members) => {
            members.values_mut().for_each(|value| scramble(value, random, rarity))
        }
        _ => {}
    }
}

fn scrambling<const RARITY: u32>() -> How {
    How::Answer(|request, answer| {
        let mut seed = DefaultHasher::new();
        (request.json["method"].as_str(), request.number, RARITY).hash(&mut seed);
        if request.path == "/" {
            scramble(&mut answer.json, &mut fastrand::Rng::with_seed(seed.finish()), RARITY);
        }
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_answers_nonsense_fails_checks() {
    let page =
        How::Answer(|q, a| a.json = if q.path == "/" { "<html>".into() } else { a.json.take() });
    let flood =
        How::Answer(|q, a| a.json["padding"] = " ".repeat(usize::from(q.path == "/") << 21).into());
    let ways =
        [page, flood, scrambling::<3>(), scrambling::<8>(), scrambling::<15>(), scrambling::<30>()];
    let runs = ways.into_iter().flat_map(|how| {
        [Setup::Rpc, Setup::Old].map(move |setup| async move {
            let report = Faulty::start(setup, how).await.check(impatient).await;
            assert!(report.summary.failed_must > 0, "{setup:?}: {}", report.summary);
        })
    });
    futures_util::future::join_all(runs).await;
}

#[tokio::test]
async fn reports_hold_no_secret_and_no_markup_of_the_agents() {
    let how = How::Answer(|request, answer| {
        if request.is("CancelTask") {
            let said = format!(
                "<script>\u{1}]]> {:?}",
                request.headers.values().map(|v| v.to_str()).collect::<Vec<_>>()
            );
            answer.json["error"] = json!({"code": -32603, "message": said + &request.path});
            answer.headers.insert("set-cookie", "session=from-the-agent".parse().unwrap());
        }
    });
    let add_keys = |plan: &mut Plan| {
        plan.call = plan.call.clone().with_header("x-pass", "in-a-header").unwrap();
        plan.call.outgoing().1.push(("key".into(), "in a&query".into()));
    };
    let report = Faulty::start(Setup::Rpc, how).await.check(add_keys).await;
    for (text, is_markup) in
        [(json!(report).to_string(), false), (report.html(), true), (report.junit(), true)]
    {
        assert!(text.contains("authorization: [secret]") && text.contains("script"));
        for secret in ["test-token", "in-a-header", "in+a", "from-the-agent"] {
            assert!(!text.contains(secret), "{secret}");
        }
        assert!(!is_markup || !["<script", "\u{1}", "]]>"].iter().any(|raw| text.contains(raw)));
    }
}
