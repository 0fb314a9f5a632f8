//! The [`Agent`] trait, with a method for each of the eleven operations. The server calls it, and
//! the client implements it through [`Relay`].

use std::future::ready;

use attache_protocol::*;

use crate::{Call, Events};

/// What any operation returns.
#[derive(Debug)]
#[allow(clippy::large_enum_variant)]
pub enum Reply {
    /// A whole answer.
    One(Response),
    /// The events of a streaming operation.
    Stream(Events),
}

/// An [`Agent`] that treats all operations alike, as a client or a gateway does.
pub trait Relay: Send + Sync + 'static {
    /// Answers a request of any operation.
    fn relay(
        &self,
        call: &Call,
        request: Request,
    ) -> impl Future<Output = Result<Reply, Error>> + Send;
}

macro_rules! agent_trait {
    ($($(#[$doc:meta])* $method:ident($operation:ident, $request:ty) -> $output:ty,
        $wrap:expr, $pattern:pat => $unwrap:expr;)*) => {
        /// Something that answers A2A calls. Write the methods as `async fn`.
        ///
        /// An operation that is left out answers that it is not supported. A [`crate::Server`]
        /// has checked each request's required fields, and that the card offers the operation.
        pub trait Agent: Send + Sync + 'static {
            $($(#[$doc])*
            fn $method(
                &self,
                call: &Call,
                request: $request,
            ) -> impl Future<Output = Result<$output, Error>> + Send {
                let _ = (call, request);
                ready(Err(unsupported(Operation::$operation)))
            })*

            #[doc(hidden)]
            fn dispatch(
                &self,
                call: &Call,
                request: Request,
            ) -> impl Future<Output = Result<Reply, Error>> + Send {
                async move {
                    match request {
                        $(Request::$operation(request) => self.$method(call, request).await.map($wrap),)*
                        other => Err(unsupported(other.operation())),
                    }
                }
            }
        }

        impl<R: Relay> Agent for R {
            $(async fn $method(&self, call: &Call, request: $request) -> Result<$output, Error> {
                match self.relay(call, Request::$operation(request)).await? {
                    $pattern => Ok($unwrap),
                    _ => Err(Error::new(ErrorKind::Internal, "the answer is of another operation")),
                }
            })*

            async fn dispatch(&self, call: &Call, request: Request) -> Result<Reply, Error> {
                self.relay(call, request).await
            }
        }
    };
}

agent_trait! {
    /// Answers a message. Unless it asks to return immediately, waits until the task has ended or
    /// needs its caller.
    send_message(SendMessage, SendMessageRequest) -> SendMessageResponse,
        |sent| Reply::One(Response::Sent(sent)), Reply::One(Response::Sent(sent)) => sent;
    /// Answers a message with one message, or with a task and then its updates.
    send_streaming_message(SendStreamingMessage, SendMessageRequest) -> Events,
        Reply::Stream, Reply::Stream(events) => events;
    /// Returns a task as it stands.
    get_task(GetTask, GetTaskRequest) -> Task,
        |task| Reply::One(Response::Task(task)), Reply::One(Response::Task(task)) => task;
    /// Returns a page of the caller's tasks, latest change first.
    list_tasks(ListTasks, ListTasksRequest) -> ListTasksResponse,
        |page| Reply::One(Response::Tasks(page)), Reply::One(Response::Tasks(page)) => page;
    /// Stops a task and returns it.
    cancel_task(CancelTask, CancelTaskRequest) -> Task,
        |task| Reply::One(Response::Task(task)), Reply::One(Response::Task(task)) => task;
    /// Streams a task that has not ended, and then its updates.
    subscribe_to_task(SubscribeToTask, SubscribeToTaskRequest) -> Events,
        Reply::Stream, Reply::Stream(events) => events;
    /// Adds a webhook to a task.
    create_push_config(CreateTaskPushNotificationConfig, TaskPushNotificationConfig)
        -> TaskPushNotificationConfig,
        |config| Reply::One(Response::PushConfig(config)),
        Reply::One(Response::PushConfig(config)) => config;
    /// Returns one webhook of a task. 0.3 callers may leave its id empty.
    get_push_config(GetTaskPushNotificationConfig, GetTaskPushNotificationConfigRequest)
        -> TaskPushNotificationConfig,
        |config| Reply::One(Response::PushConfig(config)),
        Reply::One(Response::PushConfig(config)) => config;
    /// Returns a task's webhooks.
    list_push_configs(ListTaskPushNotificationConfigs, ListTaskPushNotificationConfigsRequest)
        -> ListTaskPushNotificationConfigsResponse,
        |page| Reply::One(Response::PushConfigs(page)),
        Reply::One(Response::PushConfigs(page)) => page;
    /// Removes a webhook. Removing one that is not there succeeds.
    delete_push_config(DeleteTaskPushNotificationConfig, DeleteTaskPushNotificationConfigRequest) -> (),
        |()| Reply::One(Response::Deleted), Reply::One(Response::Deleted) => ();
    /// Returns the card for authenticated callers. The agent checks the credential itself.
    get_extended_card(GetExtendedAgentCard, GetExtendedAgentCardRequest) -> AgentCard,
        |card| Reply::One(Response::Card(card)), Reply::One(Response::Card(card)) => card;
}

fn unsupported(operation: Operation) -> Error {
    let kind = match operation {
        Operation::GetExtendedAgentCard => ErrorKind::ExtendedAgentCardNotConfigured,
        _ if operation.name().contains("PushNotification") => {
            ErrorKind::PushNotificationNotSupported
        }
        _ => ErrorKind::UnsupportedOperation,
    };
    Error::new(kind, format!("this agent does not support {operation}"))
}
