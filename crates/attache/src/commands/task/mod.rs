//! `attache task`: an agent's tasks.

mod download;
mod push_config;

use attache_protocol::*;
use attache_transport::Agent;

use crate::failure::Failure;
use crate::output::Output;
use crate::remote::{Remote, Session};

/// Read, follow and cancel an agent's tasks
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache task get -a localhost:7701 --wait TASK_ID")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show a task's state and artifacts
    #[command(after_help = "Example:\n  attache task get -a localhost:7701 --history 10 TASK_ID")]
    Get {
        /// The task's id
        id: String,
        /// Show this many of the latest messages
        #[arg(long, value_name = "N")]
        history: Option<i32>,
        /// Wait until the task has ended or needs its caller
        #[arg(long, alias = "watch")]
        wait: bool,
        #[command(flatten)]
        remote: Remote,
    },
    /// List tasks, latest change first
    #[command(after_help = "Example:\n  attache task list -a localhost:7701 --status working")]
    List {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        remote: Remote,
    },
    /// Cancel a task
    #[command(after_help = "Example:\n  attache task cancel -a localhost:7701 TASK_ID")]
    Cancel {
        /// The task's id
        id: String,
        #[command(flatten)]
        remote: Remote,
    },
    /// Follow a task until it ends or comes to need its caller
    #[command(after_help = "Example:\n  attache task subscribe -a localhost:7701 TASK_ID")]
    Subscribe {
        /// The task's id
        id: String,
        /// With -o json, print each event on a line in place of the final task
        #[arg(long)]
        stream: bool,
        #[command(flatten)]
        remote: Remote,
    },
    Download(download::Args),
    PushConfig(push_config::Args),
}

#[derive(clap::Args)]
struct Filter {
    /// Only tasks in this context
    #[arg(long, value_name = "ID")]
    context_id: Option<String>,
    /// Only tasks in this state, such as working or input-required
    #[arg(long, value_name = "STATE")]
    status: Option<String>,
    /// Only tasks whose status changed at this time or later
    #[arg(long, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Tasks on a page, from 1 to 100
    #[arg(long, value_name = "N")]
    page_size: Option<i32>,
    /// Go on from an earlier page
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    page_token: Option<String>,
    /// With -o json, include this many of each task's latest messages
    #[arg(long, value_name = "N")]
    history: Option<i32>,
    /// With -o json, include artifacts
    #[arg(long)]
    with_artifacts: bool,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    match args.command {
        Command::Get { id, history, wait, remote } => {
            remote.talk(out, async |session| get(session, id, history, wait).await)
        }
        Command::List { filter, remote } => {
            remote.talk(out, async |session| list(session, filter).await)
        }
        Command::Cancel { id, remote } => remote.talk(out, async |session| {
            let request = CancelTaskRequest::default().with_id(id);
            let task = session.client.cancel_task(&session.call, request).await?;
            session.show_task(&task, &task);
            Ok(())
        }),
        Command::Subscribe { id, stream, remote } => {
            remote.talk(out, async |session| subscribe(session, id, stream).await)
        }
        Command::Download(args) => download::run(&args, out),
        Command::PushConfig(args) => push_config::run(args, out),
    }
}

async fn get(
    session: &Session<'_>,
    id: String,
    history: Option<i32>,
    wait: bool,
) -> Result<(), Failure> {
    let mut request = GetTaskRequest::default().with_id(id);
    request.history_length = history;
    let mut task = session.client.get_task(&session.call, request).await?;
    if wait {
        task = session.wait(task, history, true).await?;
    }
    task.limit_history(history);
    session.show_task(&task, &task);
    if history.is_some() && !session.out.is_json() && !session.remote.verbose {
        session.show_history(&task);
    }
    Ok(())
}

async fn list(session: &Session<'_>, filter: Filter) -> Result<(), Failure> {
    let mut request = ListTasksRequest::default()
        .with_context_id(filter.context_id.unwrap_or_default())
        .with_status(filter.status.as_deref().map(TaskState::from_name).unwrap_or_default())
        .with_page_token(filter.page_token.unwrap_or_default());
    request.status_timestamp_after = filter.since;
    request.page_size = filter.page_size;
    request.history_length = filter.history;
    request.include_artifacts = filter.with_artifacts.then_some(true);
    let page = session.client.list_tasks(&session.call, request).await?;
    session.announce();
    let out = session.out;
    out.result(&page, || {
        for task in &page.tasks {
            out.field("Task", &task.id);
            out.field("Context", &task.context_id);
            out.field("State", task.state());
        }
        out.field("Total", page.total_size);
        if !page.next_page_token.is_empty() {
            out.field("Next page token", &page.next_page_token);
        }
    });
    Ok(())
}

async fn subscribe(session: &Session<'_>, id: String, stream: bool) -> Result<(), Failure> {
    let mut events = session.client.follow(&session.call, &id).await?;
    session.pending.replace(Some(id));
    if stream || !session.out.is_json() {
        return session.show_stream(events).await;
    }
    let mut collector = answer::Collector::default();
    while let Some(event) = events.next().await {
        collector.push(&event?);
    }
    collector.task().inspect(|task| session.show_task(task, task));
    Ok(())
}
