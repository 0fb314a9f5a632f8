//! Reads and writes the requests and responses of 0.3 over HTTP+JSON and gRPC, with the objects
//! of `proto`.

use super::each;
use super::proto::{self as old, config_name, split_name, task_name};
use crate::codec::{Sink, Source};
use crate::model::*;
use crate::{Error, Operation, Request, Response, card};

pub(crate) fn read_request(operation: Operation, from: &mut Source<'_>) -> Result<Request, Error> {
    use Operation as Op;
    Ok(match operation {
        Op::SendMessage => Request::SendMessage(from.read::<old::SendMessageRequest>()?.into()),
        Op::SendStreamingMessage => {
            Request::SendStreamingMessage(from.read::<old::SendMessageRequest>()?.into())
        }
        Op::GetTask => {
            let get: old::GetTaskRequest = from.read()?;
            Request::GetTask(GetTaskRequest {
                id: split_name(&get.name).0.into(),
                history_length: Some(get.history_length).filter(|length| *length != 0),
                ..Default::default()
            })
        }
        Op::CreateTaskPushNotificationConfig => {
            Request::CreateTaskPushNotificationConfig(read_new_config(from)?)
        }
        Op::ListTaskPushNotificationConfigs => {
            let list: old::ListPushConfigsRequest = from.read()?;
            Request::ListTaskPushNotificationConfigs(ListTaskPushNotificationConfigsRequest {
                task_id: split_name(&list.parent).0.into(),
                page_size: list.page_size,
                page_token: list.page_token,
                ..Default::default()
            })
        }
        Op::ListTasks | Op::GetExtendedAgentCard => Request::read(operation, from)?,
        Op::CancelTask
        | Op::SubscribeToTask
        | Op::GetTaskPushNotificationConfig
        | Op::DeleteTaskPushNotificationConfig => {
            let named: old::NamedRequest = from.read()?;
            let (task, config) = split_name(&named.name);
            let mut request = Request::read(operation, &mut from.with_empty_payload())?;
            crate::codec::set_ids(&mut request, task, config);
            request
        }
    })
}

/// Over HTTP the SDKs send the whole request, where the proto asks for its `config` alone.
fn read_new_config(from: &mut Source<'_>) -> Result<TaskPushNotificationConfig, Error> {
    if from.has_key("pushNotificationConfig") {
        return Ok(from.read::<old::TaskPushNotificationConfig>()?.into());
    }
    let create: old::CreatePushConfigRequest = from.read()?;
    let mut config = TaskPushNotificationConfig::from(create.config.unwrap_or_default());
    if !create.parent.is_empty() {
        config.task_id = split_name(&create.parent).0.into();
    }
    Ok(if config.id.is_empty() { config.with_id(create.config_id) } else { config })
}

pub(crate) fn write_request(request: &Request, to: Sink<'_>) {
    let named = |name| old::NamedRequest { name, ..Default::default() };
    match request {
        Request::SendMessage(send) | Request::SendStreamingMessage(send) => {
            to.write(&old::SendMessageRequest::from(send));
        }
        Request::GetTask(get) => to.write(&old::GetTaskRequest {
            name: task_name(&get.id),
            history_length: get.history_length.unwrap_or_default(),
            ..Default::default()
        }),
        Request::ListTasks(list) => to.write(&super::known_filters(list)),
        Request::CancelTask(cancel) => to.write(&named(task_name(&cancel.id))),
        Request::SubscribeToTask(subscribe) => to.write(&named(task_name(&subscribe.id))),
        Request::CreateTaskPushNotificationConfig(config) => {
            to.write(&old::CreatePushConfigRequest {
                parent: task_name(&config.task_id),
                config_id: config.id.clone(),
                config: Some(config.into()),
                ..Default::default()
            })
        }
        Request::GetTaskPushNotificationConfig(get) => {
            to.write(&named(config_name(&get.task_id, &get.id)));
        }
        Request::ListTaskPushNotificationConfigs(list) => to.write(&old::ListPushConfigsRequest {
            parent: task_name(&list.task_id),
            page_size: list.page_size,
            page_token: list.page_token.clone(),
            ..Default::default()
        }),
        Request::DeleteTaskPushNotificationConfig(delete) => {
            to.write(&named(config_name(&delete.task_id, &delete.id)));
        }
        Request::GetExtendedAgentCard(_) => to.write_empty(),
    }
}

pub(crate) fn read_response(
    operation: Operation,
    from: &mut Source<'_>,
) -> Result<Response, Error> {
    use Operation as Op;
    Ok(match operation {
        Op::SendMessage => {
            let payload =
                from.read::<old::SendMessageResponse>()?.payload.map(|answer| match answer {
                    old::Answer::Task(task) => Answer::Task(task.into()),
                    old::Answer::Message(message) => Answer::Message(message.into()),
                });
            Response::Sent(SendMessageResponse { payload, ..Default::default() })
        }
        Op::SendStreamingMessage | Op::SubscribeToTask => {
            let payload = from.read::<old::StreamResponse>()?.payload.map(|event| match event {
                old::Event::Task(task) => Event::Task(task.into()),
                old::Event::Message(message) => Event::Message(message.into()),
                old::Event::StatusUpdate(update) => update.into(),
                old::Event::ArtifactUpdate(update) => update.into(),
            });
            Response::Event(StreamResponse { payload, ..Default::default() })
        }
        Op::GetTask | Op::CancelTask => Response::Task(from.read::<old::Task>()?.into()),
        Op::ListTasks => Response::Tasks(from.read::<old::ListTasksResponse>()?.into()),
        Op::CreateTaskPushNotificationConfig | Op::GetTaskPushNotificationConfig => {
            Response::PushConfig(from.read::<old::TaskPushNotificationConfig>()?.into())
        }
        Op::ListTaskPushNotificationConfigs => {
            let page: old::ListPushConfigsResponse = from.read()?;
            let list =
                ListTaskPushNotificationConfigsResponse::default().with_configs(each(page.configs));
            Response::PushConfigs(list.with_next_page_token(page.next_page_token))
        }
        Op::DeleteTaskPushNotificationConfig => Response::Deleted,
        Op::GetExtendedAgentCard => {
            let json = serde_json::to_value(from.read::<old::AgentCard>()?).unwrap_or_default();
            Response::Card(card::normalize(&json))
        }
    })
}

pub(crate) fn write_response(response: &Response, to: Sink<'_>) {
    match response {
        Response::Sent(sent) => {
            let payload = sent.payload.as_ref().map(|answer| match answer {
                Answer::Task(task) => old::Answer::Task(task.into()),
                Answer::Message(message) => old::Answer::Message(message.into()),
            });
            to.write(&old::SendMessageResponse { payload, ..Default::default() });
        }
        Response::Event(event) => {
            let payload = event.payload.as_ref().map(|event| match event {
                Event::Task(task) => old::Event::Task(task.into()),
                Event::Message(message) => old::Event::Message(message.into()),
                Event::StatusUpdate(update) => old::Event::StatusUpdate(update.into()),
                Event::ArtifactUpdate(update) => old::Event::ArtifactUpdate(update.into()),
            });
            to.write(&old::StreamResponse { payload, ..Default::default() });
        }
        Response::Task(task) => to.write(&old::Task::from(task)),
        Response::Tasks(page) => to.write(&old::ListTasksResponse::from(page)),
        Response::PushConfig(config) => to.write(&old::TaskPushNotificationConfig::from(config)),
        Response::PushConfigs(page) => to.write(&old::ListPushConfigsResponse {
            configs: each(&page.configs),
            next_page_token: page.next_page_token.clone(),
            ..Default::default()
        }),
        Response::Deleted => to.write_empty(),
        Response::Card(card) => to.write(&grpc_card(card)),
    }
}

fn grpc_card(card: &AgentCard) -> old::AgentCard {
    let card = card.clone();
    let interfaces: Vec<_> = card::interfaces_for_03(&card)
        .map(|(_, interface)| old::AgentInterface {
            url: interface.url.clone(),
            transport: interface.protocol_binding.clone(),
            ..Default::default()
        })
        .collect();
    let first = interfaces.first().cloned().unwrap_or_default();
    old::AgentCard {
        supports_authenticated_extended_card: card.has_extended_card(),
        protocol_version: card::VERSION_03.into(),
        url: first.url,
        preferred_transport: first.transport,
        additional_interfaces: interfaces,
        name: card.name,
        description: card.description,
        provider: card.provider,
        version: card.version,
        documentation_url: card.documentation_url.unwrap_or_default(),
        icon_url: card.icon_url.unwrap_or_default(),
        capabilities: card.capabilities,
        security_schemes: card.security_schemes,
        security: card.security_requirements,
        default_input_modes: card.default_input_modes,
        default_output_modes: card.default_output_modes,
        skills: card.skills,
        ..Default::default()
    }
}
