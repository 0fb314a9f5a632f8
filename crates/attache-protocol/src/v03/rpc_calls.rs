//! Reads and writes the requests and responses of 0.3 over JSON-RPC, with the objects of `rpc`.

use std::borrow::Cow;

use serde::Deserialize;

use super::{each, rpc as old};
use crate::codec::{Sink, Source};
use crate::model::*;
use crate::{Error, Operation, Request, Response};

pub(crate) fn read_request(operation: Operation, from: &mut Source<'_>) -> Result<Request, Error> {
    use Operation as Op;
    Ok(match operation {
        Op::SendMessage => Request::SendMessage(from.read::<old::SendParams>()?.into()),
        Op::SendStreamingMessage => {
            Request::SendStreamingMessage(from.read::<old::SendParams>()?.into())
        }
        Op::CreateTaskPushNotificationConfig => {
            Request::CreateTaskPushNotificationConfig(from.read::<old::TaskPushConfig>()?.into())
        }
        Op::ListTasks | Op::GetExtendedAgentCard => Request::read(operation, from)?,
        _ => {
            let mut params: old::TaskParams = from.read()?;
            let mut request = Request::read(operation, &mut from.with_empty_payload())?;
            crate::codec::set_ids(&mut request, &params.id, &params.push_notification_config_id);
            match &mut request {
                Request::GetTask(get) => get.history_length = params.history_length,
                Request::CancelTask(cancel) => cancel.metadata = params.metadata.take(),
                _ => {}
            }
            if params.metadata.is_some() {
                from.lose("/metadata");
            }
            request
        }
    })
}

pub(crate) fn write_request(request: &Request, to: Sink<'_>) {
    let id = request.task_id().unwrap_or_default().to_owned();
    let mut params = old::TaskParams { id, ..Default::default() };
    match request {
        Request::SendMessage(send) | Request::SendStreamingMessage(send) => {
            return to.write(&old::SendParams::from(send));
        }
        Request::CreateTaskPushNotificationConfig(config) => {
            return to.write(&old::TaskPushConfig::from(config));
        }
        Request::ListTasks(list) => return to.write(&super::known_filters(list)),
        Request::GetExtendedAgentCard(_) => return to.write_empty(),
        Request::GetTask(get) => params.history_length = get.history_length,
        Request::CancelTask(cancel) => params.metadata.clone_from(&cancel.metadata),
        Request::GetTaskPushNotificationConfig(GetTaskPushNotificationConfigRequest {
            id, ..
        })
        | Request::DeleteTaskPushNotificationConfig(DeleteTaskPushNotificationConfigRequest {
            id,
            ..
        }) => params.push_notification_config_id.clone_from(id),
        Request::SubscribeToTask(_) | Request::ListTaskPushNotificationConfigs(_) => {}
    }
    to.write(&params);
}

pub(crate) fn read_response(
    operation: Operation,
    from: &mut Source<'_>,
) -> Result<Response, Error> {
    use Operation as Op;
    Ok(match operation {
        Op::SendMessage => Response::Sent(match read_event(from)? {
            Event::Task(task) => Answer::Task(task).into(),
            Event::Message(message) => Answer::Message(message).into(),
            _ => SendMessageResponse::default(),
        }),
        Op::SendStreamingMessage | Op::SubscribeToTask => Response::Event(read_event(from)?.into()),
        Op::GetTask | Op::CancelTask => Response::Task(from.read::<old::Task>()?.into()),
        Op::ListTasks => Response::Tasks(from.read::<old::TaskList>()?.into()),
        Op::CreateTaskPushNotificationConfig | Op::GetTaskPushNotificationConfig => {
            Response::PushConfig(from.read::<old::TaskPushConfig>()?.into())
        }
        Op::ListTaskPushNotificationConfigs => {
            let configs = from.read_json::<Option<Vec<old::TaskPushConfig>>>()?.unwrap_or_default();
            configs.iter().for_each(|config| from.audit(config));
            Response::PushConfigs(
                ListTaskPushNotificationConfigsResponse::default().with_configs(each(configs)),
            )
        }
        Op::DeleteTaskPushNotificationConfig => Response::Deleted,
        Op::GetExtendedAgentCard => from.read_card()?,
    })
}

/// Goes by `kind`, or by the fields where an agent leaves it out.
fn read_event(from: &mut Source<'_>) -> Result<Event, Error> {
    #[derive(Deserialize)]
    struct Tagged<'a> {
        #[serde(borrow)]
        kind: Option<Cow<'a, str>>,
    }
    let kind = from.read_json::<Tagged<'_>>()?.kind;
    let kind = kind.as_deref().unwrap_or_else(|| match () {
        () if from.has_key("parts") => "message",
        () if from.has_key("artifact") => "artifact-update",
        () if from.has_key("taskId") => "status-update",
        () => "task",
    });
    Ok(match kind {
        "message" => Event::Message(from.read::<old::Message>()?.into()),
        "status-update" => from.read::<old::StatusUpdate>()?.into(),
        "artifact-update" => from.read::<old::ArtifactUpdate>()?.into(),
        _ => Event::Task(from.read::<old::Task>()?.into()),
    })
}

pub(crate) fn write_response(response: &Response, to: Sink<'_>) {
    match response {
        Response::Task(task)
        | Response::Sent(SendMessageResponse { payload: Some(Answer::Task(task)), .. })
        | Response::Event(StreamResponse { payload: Some(Event::Task(task)), .. }) => {
            to.write(&old::Task::from(task));
        }
        Response::Sent(SendMessageResponse { payload: Some(Answer::Message(message)), .. })
        | Response::Event(StreamResponse { payload: Some(Event::Message(message)), .. }) => {
            to.write(&old::Message::from(message));
        }
        Response::Event(StreamResponse { payload: Some(Event::StatusUpdate(update)), .. }) => {
            to.write(&old::StatusUpdate::from(update));
        }
        Response::Event(StreamResponse {
            payload: Some(Event::ArtifactUpdate(update)), ..
        }) => {
            to.write(&old::ArtifactUpdate::from(update));
        }
        Response::Tasks(page) => to.write(&old::TaskList::from(page)),
        Response::PushConfig(config) => to.write(&old::TaskPushConfig::from(config)),
        Response::PushConfigs(page) => {
            to.write_json(&each::<_, old::TaskPushConfig>(&page.configs))
        }
        Response::Card(card) => {
            to.write_json(&crate::card::write(card, crate::card::Form::V0_3).json)
        }
        Response::Deleted | Response::Sent(_) | Response::Event(_) => to.write_json(&()),
    }
}
