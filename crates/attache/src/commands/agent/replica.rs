//! `agent replica`: adds a replica, changes its weight, or removes it.

use attache_gateway::Contract;
use http::Method;
use serde_json::json;

use super::flags::{CredentialFlags, given_fields};
use super::show;
use crate::admin::Admin;
use crate::failure::Failure;
use crate::output::Output;

/// Add a replica, change its share of new work, or remove it
#[derive(clap::Args)]
#[command(after_help = "\
A replica at a new origin needs the agent's credential again.

Example:
  attache agent replica billing http://billing-2:9000 --weight 3
  attache agent replica billing http://billing-1:9000 --weight 0
  attache agent replica billing http://billing-1:9000 --remove")]
pub(super) struct Args {
    /// The agent's name
    name: String,
    /// The replica's address
    url: String,
    /// Its share of new work; 0 drains it, and its tasks stay with it [default: 1]
    #[arg(long, value_name = "N", conflicts_with = "remove")]
    weight: Option<u32>,
    /// Send it nothing more, not even about its open tasks
    #[arg(long)]
    remove: bool,
    #[command(flatten)]
    credential: CredentialFlags,
}

pub(super) async fn run(args: Args, admin: &Admin, out: Output) -> Result<(), Failure> {
    let Args { name, url, weight, remove, credential } = args;
    let change = json!({"url": url, "weight": weight, "remove": remove, "settings": given_fields(credential.written()?)?});
    let contract: Contract =
        admin.call(Method::PUT, &["agents", &name, "replicas"], &(), &change).await?;
    out.result(&contract, || show::replicas(&contract, out));
    show::warnings(&contract, out);
    show::warn_if_declared(&contract, out);
    Ok(())
}
