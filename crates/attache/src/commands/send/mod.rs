//! `attache send`: sends a message, and shows the answer.

mod parts;

use attache_protocol::*;
use attache_transport::Agent;
use uuid::Uuid;

use crate::failure::Failure;
use crate::output::Output;
use crate::remote::{Remote, Session};

/// Send a message to an agent, and wait for the answer
#[derive(clap::Args)]
#[command(after_help = "Example:
  attache send -a localhost:7701 'echo hello'
  attache send -a localhost:7701 --stream --text 'Sum this up' --file q3.bin --media-type application/pdf")]
pub(crate) struct Args {
    #[command(flatten)]
    parts: parts::Parts,
    /// Print events as they come; with -o json, one a line
    #[arg(long, conflicts_with = "immediately")]
    stream: bool,
    /// Return the task's id at once
    #[arg(long = "async", aliases = ["return-immediately", "no-wait"], conflicts_with = "wait")]
    immediately: bool,
    /// Wait, even if A2ACLI_ASYNC is set
    #[arg(long)]
    wait: bool,
    /// Continue this task
    #[arg(long, value_name = "ID")]
    task_id: Option<String>,
    /// Start the task in this context
    #[arg(long, value_name = "ID")]
    context_id: Option<String>,
    /// The message's id, by which a gateway knows a repeat [default: a new one]
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
    /// A JSON object to send as the request's metadata
    #[arg(long, value_name = "JSON")]
    metadata: Option<JsonObject>,
    /// A JSON object to send as the message's metadata
    #[arg(long, value_name = "JSON")]
    message_metadata: Option<JsonObject>,
    #[command(flatten)]
    remote: Remote,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    // An unset shell variable must not turn a follow-up into a new task.
    if args.task_id.as_deref() == Some("") {
        return Err(Failure::usage("--task-id is empty"));
    }
    let id = args.message_id.unwrap_or_else(|| Uuid::new_v4().to_string());
    let mut message = Message::user(id, args.parts.read()?)
        .with_task_id(args.task_id.unwrap_or_default())
        .with_context_id(args.context_id.unwrap_or_default());
    message.metadata = args.message_metadata;
    let mut request = SendMessageRequest::from(message);
    request.metadata = args.metadata;
    args.remote.talk(out, async |session| {
        if let Some(message) = &mut request.message {
            fill_context(session, message).await;
        }
        if let Some(message) =
            request.message.as_ref().filter(|_| args.remote.verbose && !out.is_json())
        {
            session.show_message("Sent", message);
        }
        if args.stream {
            let events = session.client.send_and_follow(&session.call, request).await?;
            return session.show_stream(events).await;
        }
        send(session, request, args.wait || !args.immediately).await
    })
}

/// Some agents do not look up the context of a follow-up's task. A gateway does it for them.
async fn fill_context(session: &Session<'_>, message: &mut Message) {
    let is_gateway =
        session.client.card().security_schemes.contains_key(attache_gateway::KEY_SCHEME);
    if message.task_id.is_empty() || !message.context_id.is_empty() || is_gateway {
        return;
    }
    let get = GetTaskRequest::default().with_id(&message.task_id).with_history_length(1);
    // If the task cannot be read, the send itself will say why.
    if let Ok(task) = session.client.get_task(&session.call.again(), get).await {
        message.context_id = task.context_id;
    }
}

async fn send(
    session: &Session<'_>,
    mut request: SendMessageRequest,
    wait: bool,
) -> Result<(), Failure> {
    if !wait {
        request.configuration.get_or_insert_default().return_immediately = true;
    }
    let mut response = session.client.send_message(&session.call, request).await?;
    session.announce();
    // Some agents answer a blocking send before the task has settled.
    if wait && let Some(Answer::Task(task)) = &mut response.payload {
        *task = session.wait(std::mem::take(task), None, false).await?;
    }
    match &response.payload {
        Some(Answer::Task(task)) => session.show_task(&response, task),
        Some(Answer::Message(message)) if !session.out.is_json() => {
            session.show_message("Message", message)
        }
        _ => session.out.json(&response),
    }
    Ok(())
}
