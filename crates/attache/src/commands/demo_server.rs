//! `attache demo-server`: runs the demo agent.

use attache_protocol::{Binding, Dialect, Version};
use attache_transport::Egress;
use serde_json::json;
use tokio::net::TcpListener;

use crate::failure::Failure;
use crate::output::Output;
use crate::{demo, runtime};

/// Run a scripted agent to try clients on
#[derive(clap::Args)]
#[command(after_help = "\
The first word of a message chooses the answer: echo, message, stream N, ask, slow, fail, crash or
extensions. The extended card needs the bearer token test-token.

Example:
  attache demo-server --listen 127.0.0.1:7701 --transport GRPC --a2a-version 0.3")]
pub(crate) struct Args {
    /// The address to listen on; port 0 takes a free one
    #[arg(long, default_value = "127.0.0.1:7701", value_name = "ADDR")]
    listen: String,
    /// Speak only this binding: JSONRPC, HTTP+JSON or GRPC (repeatable)
    #[arg(long, value_name = "BINDING")]
    transport: Vec<Binding>,
    /// Speak only this version: 1.0 or 0.3
    #[arg(long, value_name = "VERSION")]
    a2a_version: Option<Version>,
    /// Offer no streams
    #[arg(long)]
    no_streaming: bool,
    /// Offer no push notifications
    #[arg(long)]
    no_push: bool,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let mut dialects = Dialect::ALL.to_vec();
    let rank = |dialect: &Dialect| args.transport.iter().position(|one| *one == dialect.binding);
    dialects.retain(|dialect| args.transport.is_empty() || rank(dialect).is_some());
    dialects.retain(|dialect| args.a2a_version.is_none_or(|version| version == dialect.version));
    dialects.sort_by_key(|dialect| (std::cmp::Reverse(dialect.version), rank(dialect)));
    runtime::block_on_workers(None, async {
        let stop = runtime::stop_signal()?;
        let listener = TcpListener::bind(&args.listen).await.map_err(|error| {
            Failure::other(format!("cannot listen on {}: {error}", args.listen))
                .hint("choose another address, such as --listen 127.0.0.1:0")
        })?;
        let address = listener.local_addr()?;
        let url = format!("http://{address}");
        if out.is_json() {
            out.json_line(&json!({"url": url, "dialects": dialects}));
        } else {
            out.field("URL", &url);
            out.note(format_args!("Try: attache send -a {url} 'echo hello'"));
        }
        // Callers on other machines must not reach this one's network through webhooks.
        let webhooks =
            if address.ip().is_loopback() { Egress::default() } else { Egress::public_only() };
        let (streaming, push) = (!args.no_streaming, !args.no_push);
        let options = demo::Options { dialects, streaming, push, webhooks };
        Ok(demo::serve(listener, options, stop).await?)
    })
}
