//! Estimates a payload's encoded size, so that the output buffer is allocated once and a large
//! payload is not copied as it grows.

use crate::{Answer, Content, Event, Message, Part, Request, Response, Task};

const ALL_ELSE: usize = 1024;

fn parts(parts: &[Part]) -> usize {
    let content = |part: &Part| match &part.content {
        Some(Content::Text(text)) => text.len(),
        Some(Content::Raw(bytes)) => bytes.len() / 3 * 4,
        Some(Content::Data(data)) => data.as_str().len(),
        _ => 0,
    };
    parts.iter().map(content).sum()
}

fn message(message: &Message) -> usize {
    parts(&message.parts)
}

fn task(task: &Task) -> usize {
    let artifacts = task.artifacts.iter().map(|artifact| parts(&artifact.parts));
    artifacts.chain(task.history.iter().map(message)).sum()
}

fn with_margin(contents: usize) -> usize {
    if contents < ALL_ELSE { 0 } else { contents + contents / 64 + ALL_ELSE }
}

pub(super) fn for_request(request: &Request) -> usize {
    with_margin(request.send().and_then(|send| send.message.as_ref()).map_or(0, message))
}

pub(super) fn for_response(response: &Response) -> usize {
    with_margin(match response {
        Response::Task(whole) => task(whole),
        Response::Sent(sent) => match &sent.payload {
            Some(Answer::Task(whole)) => task(whole),
            Some(Answer::Message(whole)) => message(whole),
            None => 0,
        },
        Response::Event(event) => match &event.payload {
            Some(Event::Task(whole)) => task(whole),
            Some(Event::Message(whole)) => message(whole),
            Some(Event::ArtifactUpdate(update)) => {
                update.artifact.as_ref().map_or(0, |artifact| parts(&artifact.parts))
            }
            _ => 0,
        },
        _ => 0,
    })
}
