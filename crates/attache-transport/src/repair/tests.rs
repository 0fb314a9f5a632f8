use attache_protocol::answer::Collector;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn text_message(text: &str) -> Message {
    Message::agent(format!("id-{text}"), [Part::text(text)])
}

fn message(text: &str) -> StreamResponse {
    Event::Message(text_message(text)).into()
}

fn task(state: TaskState) -> Task {
    Task::default().with_id("t").with_status(TaskStatus::default().with_state(state))
}

fn status(state: TaskState, text: Option<&str>) -> StreamResponse {
    let mut status = TaskStatus::default().with_state(state);
    status.message = text.map(text_message);
    Event::StatusUpdate(TaskStatusUpdateEvent::default().with_task_id("t").with_status(status))
        .into()
}

fn chunk(id: &str, text: &str, append: bool) -> StreamResponse {
    let artifact = Artifact::default().with_artifact_id(id).with_parts([Part::text(text)]);
    let update = TaskArtifactUpdateEvent::default().with_task_id("t").with_artifact(artifact);
    Event::ArtifactUpdate(update.with_append(append)).into()
}

fn repair(
    purpose: Purpose,
    events: &[StreamResponse],
) -> Result<(Vec<StreamResponse>, Vec<String>), Error> {
    let mut repairer = Repairer::new(purpose, 1000);
    for event in events {
        repairer.push(Numbered { event: event.clone(), id: None })?;
    }
    repairer.close();
    let events = std::iter::from_fn(|| repairer.pop()).map(|numbered| numbered.event).collect();
    Ok((events, repairer.repairs.names()))
}

/// The text that a client gets which holds an agent to the specification, and stops where that says.
fn read_strictly(events: &[StreamResponse]) -> String {
    let (mut collector, mut begun) = (Collector::default(), HashSet::new());
    for (index, event) in events.iter().enumerate() {
        match &event.payload {
            Some(Event::Message(_)) => assert_eq!(events.len(), 1, "a message is not alone"),
            Some(Event::Task(_)) => {}
            _ => assert!(index > 0, "an update comes before the task"),
        }
        if let Some(Event::ArtifactUpdate(update)) = &event.payload {
            let is_first = begun.insert(&update.artifact.as_ref().unwrap().artifact_id);
            assert!(!(is_first && update.append), "a first chunk continues nothing");
        }
        collector.push(event);
        if ends_send(event) {
            break;
        }
    }
    let mut parts = Vec::new();
    match &collector.answer {
        Some(Answer::Task(task)) => {
            parts.extend(task.artifacts.iter().flat_map(|artifact| artifact.parts.clone()));
            parts.extend(answer::message(task).iter().flat_map(|message| message.parts.clone()));
        }
        Some(Answer::Message(message)) => parts.clone_from(&message.parts),
        _ => {}
    }
    parts.iter().filter_map(Part::as_text).collect()
}

#[test]
fn a_sound_stream_is_left_as_it_is() {
    use TaskState::*;
    let opening = || Event::Task(task(Submitted)).into();
    for events in [
        vec![message("hi")],
        vec![opening(), chunk("a", "x", false), chunk("a", "y", true), status(Completed, None)],
        vec![opening(), status(AuthRequired, None), status(Working, None), status(Failed, None)],
    ] {
        assert_eq!(repair(Purpose::NewMessage, &events).unwrap(), (events, vec![]));
    }
    let resumed = vec![status(Working, None), chunk("old", "more", true), status(Completed, None)];
    for purpose in [Purpose::FollowUp, Purpose::Subscription] {
        assert_eq!(repair(purpose, &resumed).unwrap(), (resumed.clone(), vec![]));
    }
}

#[test]
fn each_fault_is_repaired_and_named() {
    use TaskState::*;
    let (opening, done) = (|| Event::Task(task(Submitted)).into(), || status(Completed, None));
    let ended = || Event::Task(task(Completed)).into();
    let in_history = Event::Task(task(Completed).with_history([text_message("ab")])).into();
    for (events, repairs) in [
        (vec![message("a"), message("b")], &["message-stream"][..]),
        (vec![opening(), message("a"), message("b"), done()], &["message-stream"]),
        (
            vec![message("a"), message("b"), Event::Task(task(Completed)).into()],
            &["message-stream"],
        ),
        (vec![chunk("1", "ab", false), done()], &["missing-task"]),
        (vec![opening(), chunk("1", "a", true), chunk("1", "b", true), done()], &["first-append"]),
        (vec![opening(), chunk("1", "a", false), done(), chunk("1", "b", true)], &["late-content"]),
        (vec![opening(), done(), in_history], &[]),
        (vec![ended(), chunk("1", "ab", false)], &["late-content"]),
        (vec![opening(), chunk("1", "ab", false), ended()], &["empty-snapshot"]),
        (vec![opening(), message("ab")], &["message-stream"]),
    ] {
        let (repaired, named) = repair(Purpose::NewMessage, &events).unwrap();
        assert_eq!(read_strictly(&repaired), "ab", "{events:?}");
        assert_eq!(named, repairs, "{events:?}");
        let last = repaired.last().unwrap();
        assert!(
            ends_send(last) || repaired.len() == 1,
            "the caller would wait on after {events:?}"
        );
    }
}

#[test]
fn messages_that_repeat_the_text_so_far_are_not_doubled() {
    for pieces in [["one", "one two", "one two three"], ["one ", "two three", "one two three"]] {
        let (repaired, _) = repair(Purpose::NewMessage, &pieces.map(message)).unwrap();
        assert_eq!(read_strictly(&repaired), "one two three");
    }
}

#[tokio::test]
async fn a_stream_left_open_is_an_answer_after_one_message_and_a_time_out_after_two() {
    use futures_util::{StreamExt, TryStreamExt};
    for (count, expected) in [(1, Ok(vec![message("a")])), (2, Err(ErrorKind::Timeout))] {
        let sent = stream::repeat_with(|| Ok(message("a"))).take(count).chain(stream::pending());
        let (repairer, wait) =
            (Repairer::new(Purpose::NewMessage, 1000), Duration::from_millis(20));
        let events = repaired(Events::new(sent), repairer, Call::default(), wait);
        assert_eq!(events.try_collect().await.map_err(|error| error.kind()), expected);
    }
}

#[test]
fn what_cannot_be_read_or_kept_is_an_error() {
    let unknown = serde_json::from_str(r#"{"delta": "text"}"#).unwrap();
    let long = message(&"x".repeat(600));
    let undone = vec![status(TaskState::Completed, None), status(TaskState::Failed, Some("boom"))];
    for (events, cause) in
        [(vec![unknown], "delta"), (vec![long.clone(), long], "1000 bytes"), (undone, "boom")]
    {
        let error = repair(Purpose::NewMessage, &events).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidAgentResponse);
        assert!(error.message().contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Config::with_cases(2000) })]

    /// Any order of messages, chunks, snapshots and endings, where each piece of content is unique.
    #[test]
    fn every_piece_of_a_malformed_stream_reaches_a_strict_client_once(steps in prop::collection::vec(0..9_u8, 1..9)) {
        let (mut events, mut pieces) = (Vec::new(), Vec::new());
        for (index, step) in steps.iter().enumerate() {
            let piece = format!("<{index}>");
            events.push(match step {
                0 | 1 => message(&piece),
                2 => chunk("shared", &piece, true),
                3 => chunk(&piece, &piece, index % 2 == 0),
                4 => status(TaskState::Completed, Some(&piece)),
                5 => status(TaskState::Working, None),
                6 => status(TaskState::Completed, None),
                7 => Event::Task(task(TaskState::Completed)).into(),
                _ => Event::Task(task(TaskState::Working)).into(),
            });
            pieces.extend((*step < 5).then_some(piece));
        }
        let text = read_strictly(&repair(Purpose::NewMessage, &events).unwrap().0);
        for piece in pieces {
            prop_assert_eq!(text.matches(&piece).count(), 1, "{} in {:?} of {:?}", piece, text, steps);
        }
    }
}
