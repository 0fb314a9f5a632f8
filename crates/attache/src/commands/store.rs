//! `attache store`: upkeep of the store, such as backups.

use std::path::Path;

use attache_store::{Options, Store};
use serde_json::{Value, json};

use crate::admin::Connection;
use crate::failure::Failure;
use crate::output::{Output, word};
use crate::runtime;

/// Back up an SQLite store, move it to PostgreSQL, or rotate the gateway's own keys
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
    /// Have the gateway sign with a new key; the old ones stay published, so that old checkpoints verify
    #[command(after_help = "Example:\n  attache store rotate-signing-key")]
    RotateSigningKey,
    /// Encrypt the store under a new secret key, while all its gateways are stopped
    #[command(
        after_help = "Example:\n  attache store rotate-secret-key\n  attache store rotate-secret-key --database-url env:DB --secret-key env:OLD --new-secret-key env:NEW"
    )]
    RotateSecretKey(Rotation),
}

#[derive(clap::Args)]
struct Rotation {
    /// The gateways' PostgreSQL database, or @FILE or env:NAME
    #[arg(long, env = "ATTACHE_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
    /// The key in use [default: secret.key in the data folder, which is then replaced]
    #[arg(
        long,
        env = "ATTACHE_SECRET_KEY",
        hide_env_values = true,
        value_name = "SECRET",
        requires = "new_secret_key"
    )]
    secret_key: Option<String>,
    /// The key to use from now on
    #[arg(long, value_name = "SECRET", requires = "secret_key")]
    new_secret_key: Option<String>,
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
            Command::RotateSigningKey => {
                let keys: Value =
                    args.connection.open()?.post(&["signing-key", "rotate"], &()).await?;
                out.result(&keys, || out.field("Signing key", word(&keys["keys"][0]["kid"])));
                out.note("Whoever has a copy of /.well-known/jwks.json needs a new one.");
                Ok(())
            }
            Command::RotateSecretKey(rotation) => {
                rotate_secret_key(rotation, &args.connection.data(), out).await
            }
            Command::Move { to } => copy(&args.connection.data(), &to, out).await,
        }
    })
}

async fn rotate_secret_key(given: Rotation, data: &Path, out: Output) -> Result<(), Failure> {
    let read = |it: Option<String>| {
        it.map(|it| attache_gateway::read_secret(&it, Path::new(""))).transpose()
    };
    let (database_url, keys) =
        (read(given.database_url)?, read(given.secret_key)?.zip(read(given.new_secret_key)?));
    if database_url.is_none() {
        require_sqlite(data)?;
    }
    let store = Store::open(Options { data: data.into(), database_url, sync_each_answer: false })
        .await
        .map_err(Failure::other)?;
    let rotated = match &keys {
        Some((old, new)) => attache_gateway::rotate_secret_key(&store, old, new).await,
        None => attache_gateway::rotate_secret_key_file(&store, data).await,
    };
    let closed = store.close().await.map_err(Failure::other);
    rotated.map_err(Failure::from).and(closed)?;
    out.result(&json!({"rotated": true}), || {
        out.line("The store is under the new key. Older backups still need the old one.")
    });
    Ok(())
}

fn require_sqlite(data: &Path) -> Result<(), Failure> {
    if !data.join("attache.db").is_file() {
        return Err(Failure::usage(format!("{} holds no SQLite store", data.display()))
            .hint("give the gateway's folder with --data"));
    }
    Ok(())
}

async fn copy(data: &Path, to: &str, out: Output) -> Result<(), Failure> {
    require_sqlite(data)?;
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
