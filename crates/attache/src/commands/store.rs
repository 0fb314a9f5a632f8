//! `attache store`: upkeep of the store, such as backups.

use std::path::Path;

use attache_store::{Options, Store};
use serde_json::{Value, json};

use crate::admin::Connection;
use crate::failure::Failure;
use crate::output::{Output, word};
use crate::runtime;

/// Back up an SQLite store, or move it to PostgreSQL
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache store backup")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Have the running gateway write a copy of its store into `backups` in its data folder
    #[command(after_help = "Example:\n  attache store backup")]
    Backup,
    /// Copy the store of a stopped gateway into an unused PostgreSQL database
    #[command(after_help = "Example:\n  attache store move --to postgres://attache@db/attache")]
    Move {
        /// The database's URL, or @FILE or env:NAME
        #[arg(long, value_name = "URL")]
        to: String,
    },
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    runtime::block_on(async {
        match args.command {
            Command::Backup => {
                let made: Value = args.connection.open()?.post(&["backups"], &()).await?;
                out.result(&made, || out.field("Backup", word(&made["path"])));
                out.note("Keep secret.key with it, or its credentials cannot be read.");
                Ok(())
            }
            Command::Move { to } => copy(&args.connection.data(), &to, out).await,
        }
    })
}

async fn copy(data: &Path, to: &str, out: Output) -> Result<(), Failure> {
    if !data.join("attache.db").is_file() {
        return Err(Failure::usage(format!("{} holds no SQLite store", data.display()))
            .hint("give the gateway's folder with --data"));
    }
    let url = attache_gateway::read_secret(to, Path::new(""))?;
    let open = |database_url| {
        Store::open(Options { data: data.into(), database_url, sync_each_answer: false })
    };
    let source = open(None).await.map_err(Failure::other)?;
    let target = open(Some(url)).await.map_err(Failure::other)?;
    let copied = source.copy_into(&target).await;
    copied.and(target.close().await).and(source.close().await).map_err(Failure::other)?;
    let key = data.join("secret.key");
    out.result(&json!({"moved": data}), || {
        out.line("The store is copied, and the SQLite files are kept. Start each gateway with:");
        out.line(format_args!(
            "  attache serve --database-url URL --secret-key @{}",
            key.display()
        ));
    });
    Ok(())
}
