//! The one table of operations, and their requests and responses.

use std::fmt;

use serde::Serialize;

use crate::model::*;
use crate::{Binding, Dialect, Version};

pub(crate) struct Row {
    pub(crate) operation: Operation,
    /// In 1.0, over JSON-RPC and gRPC alike.
    name: &'static str,
    rpc_03: &'static str,
    grpc_03: &'static str,
    pub(crate) verb: &'static str,
    /// Under `/v1` in 0.3.
    pub(crate) path: &'static str,
    pub(crate) request: &'static str,
    pub(crate) response: &'static str,
}

macro_rules! operations {
    ($($name:ident($request:ident) -> $response:ident, $rpc:literal $grpc:ident $verb:ident $path:literal;)*) => {
        /// One of the things that a client can ask of an agent.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Operation {
            $(#[doc = concat!("`", stringify!($name), "`, which 0.3 calls `", $rpc, "`.")] $name,)*
        }

        /// An operation with its parameters.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        #[non_exhaustive]
        pub enum Request {
            $(#[doc = concat!("The parameters of `", stringify!($name), "`.")] $name($request),)*
        }

        pub(crate) const TABLE: &[Row] = &[$(Row {
            operation: Operation::$name,
            name: stringify!($name),
            rpc_03: $rpc,
            grpc_03: stringify!($grpc),
            verb: stringify!($verb),
            path: $path,
            request: stringify!($request),
            response: stringify!($response),
        },)*];

        impl Request {
            /// The operation that these are the parameters of.
            pub fn operation(&self) -> Operation {
                match self { $(Self::$name(_) => Operation::$name,)* }
            }

            /// The routing name of §8.3.2; empty when there is none.
            pub fn tenant(&self) -> &str {
                match self { $(Self::$name(request) => &request.tenant,)* }
            }

            /// Sets the tenant wherever the request has one.
            pub fn set_tenant(&mut self, tenant: &str) {
                match self { $(Self::$name(request) => tenant.clone_into(&mut request.tenant),)* }
                let sent = self.send_mut().and_then(|send| send.configuration.as_mut());
                if let Some(config) = sent.and_then(|c| c.task_push_notification_config.as_mut()) {
                    config.tenant.clear();
                }
            }

            pub(crate) fn read(
                operation: Operation,
                from: &mut crate::codec::Source<'_>,
            ) -> Result<Self, crate::Error> {
                match operation { $(Operation::$name => from.read().map(Self::$name),)* }
            }

            pub(crate) fn as_record(&self) -> &dyn crate::codec::Payload {
                match self { $(Self::$name(request) => request,)* }
            }
        }
    };
}

operations! {
    SendMessage(SendMessageRequest) -> SendMessageResponse,
        "message/send" SendMessage POST "/message:send";
    SendStreamingMessage(SendMessageRequest) -> StreamResponse,
        "message/stream" SendStreamingMessage POST "/message:stream";
    GetTask(GetTaskRequest) -> Task,
        "tasks/get" GetTask GET "/tasks/{id}";
    ListTasks(ListTasksRequest) -> ListTasksResponse,
        "tasks/list" ListTasks GET "/tasks";
    CancelTask(CancelTaskRequest) -> Task,
        "tasks/cancel" CancelTask POST "/tasks/{id}:cancel";
    SubscribeToTask(SubscribeToTaskRequest) -> StreamResponse,
        "tasks/resubscribe" TaskSubscription POST "/tasks/{id}:subscribe";
    CreateTaskPushNotificationConfig(TaskPushNotificationConfig) -> TaskPushNotificationConfig,
        "tasks/pushNotificationConfig/set" CreateTaskPushNotificationConfig
        POST "/tasks/{taskId}/pushNotificationConfigs";
    GetTaskPushNotificationConfig(GetTaskPushNotificationConfigRequest) -> TaskPushNotificationConfig,
        "tasks/pushNotificationConfig/get" GetTaskPushNotificationConfig
        GET "/tasks/{taskId}/pushNotificationConfigs/{id}";
    ListTaskPushNotificationConfigs(ListTaskPushNotificationConfigsRequest)
        -> ListTaskPushNotificationConfigsResponse,
        "tasks/pushNotificationConfig/list" ListTaskPushNotificationConfig
        GET "/tasks/{taskId}/pushNotificationConfigs";
    DeleteTaskPushNotificationConfig(DeleteTaskPushNotificationConfigRequest) -> Empty,
        "tasks/pushNotificationConfig/delete" DeleteTaskPushNotificationConfig
        DELETE "/tasks/{taskId}/pushNotificationConfigs/{id}";
    GetExtendedAgentCard(GetExtendedAgentCardRequest) -> AgentCard,
        "agent/getAuthenticatedExtendedCard" GetAgentCard GET "/extendedAgentCard";
}

impl Operation {
    /// Every operation.
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|row| row.operation)
    }

    /// The name in version 1.0, such as `SendMessage`.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// Whether the answer is a stream of events.
    pub fn is_streaming(self) -> bool {
        matches!(self, Self::SendStreamingMessage | Self::SubscribeToTask)
    }

    /// The name of the JSON-RPC or gRPC method.
    pub fn method(self, dialect: Dialect) -> &'static str {
        match (dialect.version, dialect.binding) {
            (Version::V0_3, Binding::Grpc) => self.row().grpc_03,
            (Version::V0_3, _) => self.row().rpc_03,
            _ => self.name(),
        }
    }

    pub(crate) fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Request {
    /// The parameters of a send, streaming or not.
    pub fn send(&self) -> Option<&SendMessageRequest> {
        match self {
            Self::SendMessage(send) | Self::SendStreamingMessage(send) => Some(send),
            _ => None,
        }
    }

    /// The parameters of a send, streaming or not.
    pub fn send_mut(&mut self) -> Option<&mut SendMessageRequest> {
        match self {
            Self::SendMessage(send) | Self::SendStreamingMessage(send) => Some(send),
            _ => None,
        }
    }

    /// The task that the request is about.
    pub fn task_id(&self) -> Option<&str> {
        let id = match self {
            Self::SendMessage(send) | Self::SendStreamingMessage(send) => {
                &send.message.as_ref()?.task_id
            }
            Self::GetTask(request) => &request.id,
            Self::CancelTask(request) => &request.id,
            Self::SubscribeToTask(request) => &request.id,
            Self::CreateTaskPushNotificationConfig(request) => &request.task_id,
            Self::GetTaskPushNotificationConfig(request) => &request.task_id,
            Self::ListTaskPushNotificationConfigs(request) => &request.task_id,
            Self::DeleteTaskPushNotificationConfig(request) => &request.task_id,
            Self::ListTasks(_) | Self::GetExtendedAgentCard(_) => return None,
        };
        (!id.is_empty()).then_some(id)
    }
}

/// The answer to an operation, or one event of it if it streams.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Response {
    /// The answer to `SendMessage`.
    Sent(SendMessageResponse),
    /// One event of `SendStreamingMessage` or `SubscribeToTask`.
    Event(StreamResponse),
    /// The answer to `GetTask` or `CancelTask`.
    Task(Task),
    /// The answer to `ListTasks`.
    Tasks(ListTasksResponse),
    /// The answer to creating or getting a push notification config.
    PushConfig(TaskPushNotificationConfig),
    /// The answer to `ListTaskPushNotificationConfigs`.
    PushConfigs(ListTaskPushNotificationConfigsResponse),
    /// The answer to `DeleteTaskPushNotificationConfig`, which has no content.
    Deleted,
    /// The answer to `GetExtendedAgentCard`.
    Card(AgentCard),
}
