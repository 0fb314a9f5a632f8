//! Streams go on through cuts, and every subscriber gets each byte once.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::atomic::Ordering;
use std::time::Duration;

use attache_protocol::*;
use attache_transport::internal::Http;
use attache_transport::{Agent, Call, Client, Events};
use futures_util::future::join_all;
use http_body_util::BodyExt;
use tokio::time::sleep;

use crate::harness::*;
use crate::scripted::*;

/// Each event arrives or is missed in a gap; the seed decides how long the gaps are.
async fn cut_at_every_boundary(gateway: &Gateway, seed: usize, dialect: Dialect) {
    let (puppet, name) = (Puppet::start(dialect, true).await, format!("a{seed}"));
    gateway.add(&name, &puppet.url, &["--enforce"]);
    let (client, story) = (gateway.client(&name, JSON_RPC), story());
    let mut random = fastrand::Rng::with_seed(seed as u64);
    for boundary in 0..story.len() {
        puppet.stage().joins_chunks = (boundary + seed).is_multiple_of(2);
        let (call, task) = (Call::default(), format!("t{}", boundary + 1));
        let mut events = stream(&client, &call).await;
        puppet.emit(&task, &story[..boundary]);
        let mut seen = take(&mut events, boundary + 1).await;
        puppet.wire.cut().await;
        for event in story[boundary..].chunks(random.usize(1..4)) {
            puppet.emit(&task, event);
            sleep(Duration::from_millis(random.u64(..40))).await;
        }
        seen.extend(rest(&mut events).await);
        assert_eq!(assembled(&seen), assembled(&story), "{dialect}, cut after {boundary}");
        assert_eq!(puppet.stage().sends.len(), boundary + 1);
        if boundary == 0 {
            let delivery = &gateway.receipt(&call)["delivery"];
            assert!(delivery == "resubscribe" || delivery == "poll", "{delivery}");
        }
    }
    assert_eq!(puppet.stage().subscriptions > 0, dialect.version == Version::V1_0, "{dialect}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_at_any_event_boundary_in_any_dialect_loses_and_doubles_nothing() {
    let gateway = Gateway::start(&[]);
    let runs = Dialect::ALL.iter().enumerate();
    join_all(runs.map(|(seed, dialect)| cut_at_every_boundary(&gateway, seed, *dialect))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_before_the_first_event_fails_and_the_message_is_not_sent_again() {
    let (_gateway, puppet, client) = scene(&[], &[]).await;
    puppet.stage().holds_answers = true;
    let (call, said) = (Call::default(), message("go"));
    let send = || client.send_streaming_message(&call, said.clone().into());
    let (first, ()) = tokio::join!(send(), async {
        puppet.has_had(1).await;
        puppet.wire.cut().await;
    });
    assert_eq!(first.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(soon(send()).await.unwrap_err().message().contains("new messageId"));
    assert_eq!(puppet.stage().sends.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_line_recovers_straight_and_through_a_gateway() {
    let (gateway, puppet, client) = scene(&[], &[]).await;
    let (wire, near) = Wire::to(&gateway.url).await;
    let through = format!("{near}/agents/a/");
    let story = story();
    for (number, (url, subscribes)) in
        [(&puppet.url, false), (&puppet.url, true), (&through, false), (&through, true)]
            .into_iter()
            .enumerate()
    {
        let (task, mut command) = (format!("t{}", number + 1), attache());
        if subscribes {
            begin(&client, &Call::default(), message("go")).await;
            command.args(["task", "subscribe", "--stream", &task]);
        } else {
            command.args(["send", "--stream", "go"]);
        }
        let mut child =
            command.args(["-a", url, "-o", "json"]).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut read = || -> Option<StreamResponse> {
            Some(
                serde_json::from_str(&tokio::task::block_in_place(|| lines.next())?.unwrap())
                    .unwrap(),
            )
        };
        let mut seen = vec![read().unwrap()];
        puppet.emit(&task, &story[..4]);
        while assembled(&seen) != assembled(&story[..4]) {
            seen.push(read().unwrap());
        }
        tokio::join!(wire.cut(), puppet.wire.cut());
        puppet.emit(&task, &story[4..]);
        seen.extend(std::iter::from_fn(read));
        assert!(child.wait().unwrap().success());
        assert_eq!(assembled(&seen), assembled(&story), "{url} {subscribes}");
        assert_eq!(puppet.stage().sends.len(), number + 1);
    }
}

/// Reads events, and returns a call that goes on after the last.
async fn read_and_mark(events: &mut Events, count: usize, seen: &mut Vec<StreamResponse>) -> Call {
    let mut id = None;
    for _ in 0..count {
        let numbered = soon(events.next_numbered()).await.unwrap().unwrap();
        id = numbered.id;
        seen.push(numbered.event);
    }
    Call::default().with_header("last-event-id", &id.unwrap()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn last_event_id_brings_what_was_missed_or_else_a_snapshot() {
    let (mut gateway, puppet, client) = scene(&[], &[]).await;
    let (story, mut seen) = (story(), Vec::new());
    let mut events = stream(&client, &Call::default()).await;
    puppet.emit("t1", &story[..3]);
    let again = read_and_mark(&mut events, 4, &mut seen).await;
    drop(events);
    puppet.emit("t1", &story[3..]);
    let missed = rest(&mut subscribe(&client, &again, "t1").await).await;
    assert_eq!(missed.len(), story.len() - 3);
    assert_eq!(assembled(&[seen, missed].concat()), assembled(&story));
    assert_eq!(gateway.receipt(&again)["delivery"], "resubscribe");

    gateway.crash_and_restart();
    let snapshot = rest(&mut subscribe(&gateway.client("a", JSON_RPC), &again, "t1").await).await;
    assert!(matches!(snapshot[..], [StreamResponse { payload: Some(Event::Task(_)), .. }]));
    assert_eq!(assembled(&snapshot), assembled(&story));
}

#[tokio::test(flavor = "multi_thread")]
async fn subscribers_that_join_at_any_moment_share_one_stream() {
    let (_gateway, puppet, client) = scene(&[], &["--enforce"]).await;
    let (call, story) = (Call::default(), story());
    let mut streams = vec![stream(&client, &call).await];
    for event in story.chunks(1) {
        streams.push(subscribe(&client, &call, "t1").await);
        puppet.emit("t1", event);
    }
    for (number, events) in streams.iter_mut().enumerate() {
        let seen = rest(events).await;
        assert!(matches!(seen[0].payload, Some(Event::Task(_))));
        assert_eq!(assembled(&seen), assembled(&story), "subscriber {number}");
    }
    assert_eq!(puppet.stage().subscriptions, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscriber_sees_an_artifact_replaced_by_a_shorter_one_at_once() {
    let (_gateway, puppet, client) = scene(&[], &[]).await;
    let call = Call::default();
    let _first = stream(&client, &call).await;
    puppet.emit("t1", &[put("a", Part::text("the first draft"))]);
    let mut events = subscribe(&client, &call, "t1").await;
    let shorter = [put("a", Part::text("final"))];
    puppet.emit("t1", &shorter);
    assert_eq!(assembled(&take(&mut events, 2).await).1, assembled(&shorter).1);
}

/// More than the buffer and the sockets on the way hold together.
fn flood(chunks: u8) -> Vec<StreamResponse> {
    let chunk = |index| raw(&vec![index; 128 << 10]);
    let more = (1..chunks).map(|index| append("big", chunk(index)));
    [put("big", chunk(0))].into_iter().chain(more).chain([status(TaskState::Completed)]).collect()
}

/// gRPC on both sides, since its windows are small and its bytes cheap in a debug build.
async fn grpc_scene() -> (Gateway, Puppet, Client) {
    let grpc = Dialect::new(Binding::Grpc, Version::V1_0);
    let (gateway, puppet) = (Gateway::start(&[]), Puppet::start(grpc, true).await);
    gateway.add("a", &puppet.url, &[]);
    let client = gateway.client("a", grpc);
    (gateway, puppet, client)
}

fn bytes_of(events: &[StreamResponse]) -> Vec<u8> {
    let mut task = Task::default();
    events.iter().for_each(|event| task.apply(event));
    let parts = task.artifacts[0].parts.iter();
    parts
        .filter_map(
            |part| if let Some(Content::Raw(raw)) = &part.content { Some(&raw[..]) } else { None },
        )
        .collect::<Vec<_>>()
        .concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stalled_subscriber_holds_up_nobody_and_loses_nothing() {
    let (gateway, puppet, client) = grpc_scene().await;
    let (call, flood) = (Call::default(), flood(160));
    let mut stalled = stream(&client, &call).await;
    let other = gateway.client("a", Dialect::new(Binding::Grpc, Version::V1_0));
    let mut quick = subscribe(&other, &call, "t1").await;
    puppet.emit("t1", &flood);
    assert!(bytes_of(&rest(&mut quick).await) == bytes_of(&flood));
    let late = rest(&mut stalled).await;
    assert!(late.len() < flood.len(), "it did not fall behind the buffer");
    assert!(bytes_of(&late) == bytes_of(&flood));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lone_slow_reader_slows_the_agent() {
    let (_gateway, puppet, client) = grpc_scene().await;
    let flood = flood(250);
    let mut events = stream(&client, &Call::default()).await;
    puppet.emit("t1", &flood);
    let pulled = || puppet.pulled.load(Ordering::Relaxed);
    let stalled_at = eventually("the agent's stream stands still", async || {
        let before = pulled();
        sleep(Duration::from_secs(1)).await;
        (pulled() == before).then_some(before)
    })
    .await;
    assert!(stalled_at < flood.len(), "the gateway read everything");
    let seen = rest(&mut events).await;
    assert_eq!(seen.len(), flood.len() + 1);
    assert!(bytes_of(&seen) == bytes_of(&flood));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quiet_stream_is_kept_alive() {
    let (gateway, _puppet, client) = scene(&[], &[]).await;
    begin(&client, &Call::default(), message("go")).await;
    let request = http::Request::get(format!("{}/agents/a/tasks/t1:subscribe", gateway.url));
    let request = request.header("a2a-version", "1.0").body(Vec::new().into()).unwrap();
    let http = Http::new(Default::default(), Default::default());
    let mut body = http.send(request).await.unwrap().into_body();
    while !soon(body.frame())
        .await
        .unwrap()
        .unwrap()
        .into_data()
        .unwrap()
        .starts_with(b": keep-alive")
    {}
}
