//! A request as the client would write it, and the ways in which a check bends it.

use std::time::Duration;

use attache_protocol::*;
use attache_transport::Call;
use bytes::Bytes;
use http::HeaderValue;
use http_body_util::{BodyExt, Full};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{Answer, End};
use crate::conformance::probe::Probe;
use crate::protobuf;
use crate::secrets::header_lines;

pub(crate) fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// The request itself, within a JSON body of either binding.
pub(crate) fn parameters(body: &mut Value) -> &mut Value {
    if body["params"].is_object() { &mut body["params"] } else { body }
}

pub(crate) struct Ask {
    pub(super) request: Request,
    /// In place of the plan's.
    pub(crate) credentials: Option<Call>,
    /// In place of those that the card requires.
    pub(crate) extensions: Option<Vec<String>>,
    /// In place of the interface's.
    pub(crate) tenant: Option<String>,
    pub(crate) query: Option<(&'static str, &'static str)>,
    /// In place of the whole body.
    pub(crate) body: Option<&'static str>,
    /// Changes a JSON body.
    pub(crate) edit: Option<fn(&mut Value)>,
    /// Replaces the last of some bytes in the body. In protobuf, the length has to stay.
    pub(crate) swap: Option<(&'static [u8], &'static [u8])>,
    /// A header to set or, without a value, to leave out.
    pub(crate) header: Option<(&'static str, Option<&'static str>)>,
    /// For a call that the agent may leave unanswered.
    pub(crate) patience: Option<Duration>,
    /// A result may repeat what was wrong with a request, and then its shape says nothing.
    pub(crate) is_tainted: bool,
}

impl Ask {
    pub(crate) fn new(request: Request) -> Self {
        let (credentials, extensions, tenant, query, body, edit, header) = Default::default();
        Self {
            request,
            credentials,
            extensions,
            tenant,
            query,
            body,
            edit,
            header,
            swap: None,
            patience: None,
            is_tainted: false,
        }
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub(crate) fn version(self, version: Option<&'static str>) -> Self {
        Self { header: Some(("a2a-version", version)), ..self }
    }

    pub(crate) fn by(self, credentials: &Call) -> Self {
        Self { credentials: Some(credentials.clone()), ..self }
    }

    pub(crate) fn get(task: &str) -> Self {
        Self::new(Request::GetTask(GetTaskRequest::default().with_id(task)))
    }

    pub(crate) fn cancel(task: &str) -> Self {
        Self::new(Request::CancelTask(CancelTaskRequest::default().with_id(task)))
    }

    pub(crate) fn subscribe(task: &str) -> Self {
        Self::new(Request::SubscribeToTask(SubscribeToTaskRequest::default().with_id(task)))
    }

    pub(crate) fn list(context: &str, size: Option<i32>, token: &str) -> Self {
        let mut list = ListTasksRequest::default().with_context_id(context).with_page_token(token);
        list.page_size = size;
        Self::new(Request::ListTasks(list))
    }

    pub(crate) fn get_config(task: &str, config: &str) -> Self {
        let get = GetTaskPushNotificationConfigRequest::default().with_task_id(task);
        Self::new(Request::GetTaskPushNotificationConfig(get.with_id(config)))
    }

    pub(crate) fn extended_card() -> Self {
        Self::new(Request::GetExtendedAgentCard(Default::default()))
    }

    /// A send without a message. Some agents set to work even on this.
    pub(crate) fn empty_send() -> Self {
        // The client writes an empty one in its place.
        Self::new(Request::SendMessage(Default::default())).with(|ask| {
            ask.edit = Some(|json| {
                drop(parameters(json).as_object_mut().map(|all| all.remove("message")))
            });
        })
    }

    pub(crate) fn not_json() -> Self {
        Self { body: Some(r#"{"message": "#), ..Self::empty_send() }
    }

    /// A send that asks not to wait for the task.
    pub(crate) fn start(message: Message, webhook: Option<TaskPushNotificationConfig>) -> Self {
        let mut configuration = SendMessageConfiguration::default().with_return_immediately(true);
        configuration.task_push_notification_config = webhook;
        let send = SendMessageRequest::from(message).with_configuration(configuration);
        Self::new(Request::SendMessage(send))
    }

    pub(crate) fn causes_work(&self) -> bool {
        self.request.send().is_some_and(|send| send.message.is_some())
    }

    pub(crate) async fn send(self, probe: &Probe<'_>, patience: Duration) -> Answer {
        let mut answer = Answer::unsent(probe, &self, "");
        let (head, body) = match self.write(probe, &mut answer).await {
            Ok(written) => written,
            Err(error) => return Answer::unsent(probe, &self, error.message()),
        };
        // Each call has a connection of its own. Servers close one after an error without saying so,
        // and the next call on it would fail through no fault of its own.
        let (started, http) = (Instant::now(), probe.plan.http.unshared());
        let request = http::Request::from_parts(head, Full::new(body));
        let sent = timeout_at(started + patience, http.send_within_origin(request));
        (answer.end, answer.patience) = (End::Open, patience);
        match sent.await {
            Ok(Ok(response)) => answer.begin(response, http.clone()),
            Ok(Err::<_, Error>(error)) if error.kind() == ErrorKind::PermissionDenied => {
                answer.end = End::Unsent(error.message().into());
            }
            Ok(Err(error)) => answer.end = End::Broken(error.message().into()),
            Err(_) => {}
        }
        let stops_at_first = self.request.operation().is_streaming();
        answer.read_until(started + patience, |_| stops_at_first).await;
        answer.elapsed = started.elapsed();
        answer
    }

    /// Also tells `answer` what it is the answer to.
    async fn write(
        &self,
        probe: &Probe<'_>,
        answer: &mut Answer,
    ) -> Result<(http::request::Parts, Bytes), Error> {
        let (mut request, interface) = (self.request.clone(), probe.interface);
        request.set_tenant(self.tenant.as_ref().or(interface.tenant.as_ref()).map_or("", |t| t));
        let required = probe.card.extensions().iter().filter(|extension| extension.required);
        let required = || required.map(|extension| extension.uri.clone()).collect();
        let extensions = self.extensions.clone().unwrap_or_else(required);
        let mut call = extensions.into_iter().fold(Call::default(), Call::with_extension);
        call.outgoing().1.extend(self.query.map(|(name, value)| (name.into(), value.into())));
        let credentials = self.credentials.as_ref().unwrap_or(&probe.plan.call);
        let (mut head, body) = probe.target.request(&request, [credentials, &call])?.into_parts();
        let Ok(body) = body.collect().await;
        let mut body = body.to_bytes();
        match self.header {
            Some((name, Some(value))) => head.headers.insert(name, HeaderValue::from_static(value)),
            Some((name, None)) => head.headers.remove(name),
            None => None,
        };
        if let Some((old, new)) = self.swap
            && let Some(at) = body.windows(old.len()).rposition(|bytes| bytes == old)
        {
            body = [&body[..at], new, &body[at + old.len()..]].concat().into();
        }
        if let Some(given) = self.body {
            body = given.into();
        } else if let Ok(mut json @ Value::Object(_)) = serde_json::from_slice(&body) {
            if interface.binding == Binding::JsonRpc {
                answer.rpc_id = new_id().into();
                json["id"] = answer.rpc_id.clone();
            }
            self.edit.iter().for_each(|edit| edit(&mut json));
            body = json.to_string().into();
        }
        let text = match protobuf::method_at(head.uri.path()) {
            Some(method) => protobuf::show_frame(method.input(), &body),
            _ => String::from_utf8_lossy(&body).into_owned(),
        };
        answer.request =
            format!("{} {}\n{}\n{text}", head.method, head.uri, header_lines(&head.headers));
        Ok((head, body))
    }
}
