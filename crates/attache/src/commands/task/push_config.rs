//! The commands for a task's push configs.

use attache_protocol::*;
use attache_transport::Agent;

use crate::failure::Failure;
use crate::input::Secret;
use crate::output::Output;
use crate::remote::{Remote, Session};

/// Manage the webhooks to which a task's updates are sent
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache task push-config list -a localhost:7701 TASK_ID")]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a webhook
    #[command(after_help = "Example:
  attache task push-config create -a localhost:7701 TASK_ID --url http://localhost:9000/hook")]
    Create {
        /// The webhook's URL
        #[arg(long)]
        url: String,
        /// The config's id [default: the agent's choice]
        #[arg(long)]
        id: Option<String>,
        /// Sent to the webhook as X-A2A-Notification-Token, or @FILE
        #[arg(long)]
        token: Option<Secret>,
        /// Sent to the webhook in Authorization, or @FILE
        #[arg(long, value_name = "SECRET")]
        auth_credentials: Option<Secret>,
        /// The scheme of --auth-credentials
        #[arg(long, value_name = "SCHEME", default_value = "Bearer")]
        auth_scheme: String,
        #[command(flatten)]
        target: Target,
    },
    /// Show a webhook
    #[command(
        after_help = "Example:\n  attache task push-config get -a localhost:7701 TASK_ID CONFIG_ID"
    )]
    Get(One),
    /// List a task's webhooks
    #[command(after_help = "Example:\n  attache task push-config list -a localhost:7701 TASK_ID")]
    List {
        /// Go on from an earlier page
        #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
        page_token: Option<String>,
        #[command(flatten)]
        target: Target,
    },
    /// Remove a webhook
    #[command(
        after_help = "Example:\n  attache task push-config delete -a localhost:7701 TASK_ID CONFIG_ID"
    )]
    Delete(One),
}

#[derive(clap::Args)]
struct Target {
    /// The task's id
    task_id: String,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Args)]
struct One {
    /// The task's id
    task_id: String,
    /// The config's id
    config_id: String,
    #[command(flatten)]
    remote: Remote,
}

pub(super) fn run(args: Args, out: Output) -> Result<(), Failure> {
    match args.command {
        Command::Create { url, id, token, auth_credentials, auth_scheme, target } => {
            let mut config = TaskPushNotificationConfig::default()
                .with_task_id(target.task_id)
                .with_id(id.unwrap_or_default())
                .with_url(url)
                .with_token(token.as_ref().map_or("", Secret::expose));
            config.authentication = auth_credentials.map(|secret| {
                AuthenticationInfo::default()
                    .with_scheme(auth_scheme)
                    .with_credentials(secret.expose())
            });
            target.remote.talk(out, async |session| {
                let config = session.client.create_push_config(&session.call, config).await?;
                out.result(&config, || show(session, &config));
                Ok(())
            })
        }
        Command::Get(One { task_id, config_id, remote }) => remote.talk(out, async |session| {
            let request = GetTaskPushNotificationConfigRequest::default().with_task_id(task_id);
            let config =
                session.client.get_push_config(&session.call, request.with_id(config_id)).await?;
            out.result(&config, || show(session, &config));
            Ok(())
        }),
        Command::List { page_token, target } => target.remote.talk(out, async |session| {
            let request = ListTaskPushNotificationConfigsRequest::default()
                .with_task_id(&target.task_id)
                .with_page_token(page_token.unwrap_or_default());
            let page = session.client.list_push_configs(&session.call, request).await?;
            out.result(&page, || {
                page.configs.iter().for_each(|config| show(session, config));
                out.field("Configs", page.configs.len());
                if !page.next_page_token.is_empty() {
                    out.field("Next page token", &page.next_page_token);
                }
            });
            Ok(())
        }),
        Command::Delete(One { task_id, config_id, remote }) => remote.talk(out, async |session| {
            let request = DeleteTaskPushNotificationConfigRequest::default().with_task_id(task_id);
            session.client.delete_push_config(&session.call, request.with_id(&config_id)).await?;
            out.result(&JsonObject::default(), || out.field("Deleted", &config_id));
            Ok(())
        }),
    }
}

fn show(session: &Session<'_>, config: &TaskPushNotificationConfig) {
    session.announce();
    session.out.field("Config", &config.id);
    session.out.field("Task", &config.task_id);
    session.out.field("URL", &config.url);
}
