//! `attache serve`: runs the gateway.

mod flags;
mod log;
mod reload;

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::Path;

use attache_gateway::{Action, AgentBody, Gateway, Rights, RuleBody};
use attache_protocol::{Binding, Dialect, Version};
use attache_transport::Server;
use serde_json::json;
use tokio::net::TcpListener;

pub(crate) use flags::Args;

use crate::admin::default_data;
use crate::demo::planner::{self, Planner};
use crate::failure::Failure;
use crate::output::Output;
use crate::{demo, runtime};

/// The name, the one dialect, and whether it can stream.
const DEMO_AGENTS: [(&str, Dialect, bool); 3] = [
    ("modern", Dialect::new(Binding::JsonRpc, Version::V1_0), true),
    ("legacy", Dialect::new(Binding::Grpc, Version::V0_3), true),
    ("basic", Dialect::new(Binding::HttpJson, Version::V1_0), false),
];
const PLANNER: &str = "planner";

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let with_demo = args.demo;
    let mut settings = args.clone().settings()?;
    log::start(&settings);
    // Each stream takes two descriptors, and the usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "the limit on open files could not be raised");
    }
    runtime::block_on_workers(settings.workers.map(Into::into), async {
        let (stop, hangups) = (runtime::stop_signal()?, runtime::reload_signals()?);
        let (planner, mut demo_agents) = (Planner::default(), BTreeMap::new());
        if with_demo {
            demo_agents = start_demo_agents(planner.clone()).await?;
            reload::add_agents(&mut settings, &demo_agents);
            settings.temporary_rules.push(demo_rule());
        }
        let data = settings.data.clone();
        let started = Gateway::start(settings).await?;
        if with_demo {
            let rights = Rights {
                agents: Some(DEMO_AGENTS.map(|(name, ..)| name.into()).into()),
                for_agent: Some(PLANNER.into()),
                require_delegation: true,
                ..Rights::default()
            };
            planner.use_gateway(started.local_url.clone(), started.temporary_key(PLANNER, rights)?);
        }
        announce(&started, &data, with_demo, out);
        tokio::spawn(keep_returning_memory());
        tokio::spawn(reload::on_each(hangups, started.reloader(), args, demo_agents));
        // On a worker, so that accepting a connection wakes no other thread.
        tokio::spawn(started.serve(Box::pin(stop))).await.map_err(Failure::other)
    })
}

/// The allocator gives freed memory back only in the course of its work, which an idle gateway lacks.
async fn keep_returning_memory() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        mimalloc::collect(true);
    }
}

async fn start_demo_agents(planner: Planner) -> Result<BTreeMap<String, AgentBody>, Failure> {
    let mut agents = BTreeMap::new();
    for (name, dialect, streaming) in DEMO_AGENTS {
        let (listener, url) = listen().await?;
        let options = demo::Options {
            dialects: vec![dialect],
            streaming,
            push: streaming,
            ..Default::default()
        };
        tokio::spawn(demo::serve(listener, options, std::future::pending()));
        let spec = AgentBody { url, bearer: Some("test-token".into()), ..AgentBody::default() };
        agents.insert(name.into(), spec);
    }
    let (listener, url) = listen().await?;
    let server = Server::new(Planner::card(), planner).dialects([planner::DIALECT]);
    tokio::spawn(server.serve(listener, std::future::pending()));
    agents.insert(PLANNER.into(), AgentBody { url, ..AgentBody::default() });
    Ok(agents)
}

fn demo_rule() -> RuleBody {
    RuleBody {
        name: "large-refunds".into(),
        when: Some("data.exists(d, type(d) == map && has(d.amount) && d.amount > 1000)".into()),
        action: Action::Approve,
        message: Some("A refund over 1,000 needs a manager.".into()),
        ..RuleBody::default()
    }
}

async fn listen() -> Result<(TcpListener, String), Failure> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    Ok((listener, url))
}

fn announce(started: &Gateway, data: &Path, with_demo: bool, out: Output) {
    let (url, anonymous) = (started.url.as_str().trim_end_matches('/'), started.allows_anonymous);
    if out.is_json() {
        return out.json_line(&json!({"url": url, "adminUrl": started.admin_url, "data": data, "anonymous": anonymous}));
    }
    out.field("Gateway", url);
    // Only for someone who is watching: a link in a log would sign in whoever read it first.
    match std::io::stdout().is_terminal().then(|| started.sign_in_link().ok()).flatten() {
        Some(link) => out.field("Console", format_args!("{link} (signs you in once)")),
        None => out.field("Console", &started.admin_url),
    }
    out.field("Data", data.display());
    let quote = |text: &str| shlex::try_quote(text).map_or_else(|_| text.into(), String::from);
    // As it was typed, so that the commands work where it is not installed.
    let attache = quote(&std::env::args_os().next().unwrap_or_default().to_string_lossy());
    let folder = if data == default_data() {
        String::new()
    } else {
        format!(" --data {}", quote(&data.to_string_lossy()))
    };
    out.field(
        "Callers",
        if anonymous {
            "anyone who can reach it, or a key".into()
        } else {
            format!("need a key: {attache} key create NAME{folder}")
        },
    );
    if !with_demo {
        return out.field("Add an agent", format_args!("{attache} agent add URL{folder}"));
    }
    let key = if anonymous { "" } else { " --bearer KEY" };
    out.line(format_args!(
        "\nDemo agents: modern (JSON-RPC 1.0), legacy (gRPC 0.3), basic (HTTP+JSON 1.0, cannot stream),\n\
         and planner, which delegates to modern and legacy. Paste these into another terminal.\n\n\
         # Translated calls:\n  \
         {attache} send -a {url}/agents/legacy{key} 'echo hello'\n  \
         {attache} send -a {url}/agents/basic{key} --transport GRPC --stream 'stream 5'\n  \
         {attache} send -a {url}/agents/modern{key} --a2a-version 0.3 ask\n\n\
         # A chain of agents:\n  \
         {attache} send -a {url}/agents/planner{key} 'a trip'\n  \
         {attache} receipts tree --agent planner{folder}\n\n\
         # The receipts, and an agent's contract:\n  \
         {attache} receipts list{folder}\n  \
         {attache} agent show legacy{folder}\n\n\
         # A large refund, which a rule holds until you approve it here or in the console:\n  \
         {attache} send -a {url}/agents/modern{key} refund --parts '{{\"data\": {{\"amount\": 5000}}}}'\n  \
         {attache} approvals list{folder}\n\
         # Then, with the id from that list: {attache} approvals approve ID{folder}\n"
    ));
}
