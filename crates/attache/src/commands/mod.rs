//! One module a command. Each has an `Args`, whose documentation is its help and which gives an
//! example in `after_help`, and a `run(Args, Output)` that makes a runtime if it needs one.

use crate::failure::Failure;
use crate::output::Output;

mod agent;
mod apply;
mod approvals;
mod auth;
mod card;
mod changes;
mod check;
mod completion;
mod config;
mod demo_server;
mod key;
mod login;
mod logout;
mod mcp;
mod operator;
mod policy;
mod radar;
mod receipts;
mod rules;
mod schema;
mod send;
mod serve;
mod store;
mod task;
mod team;

macro_rules! commands {
    ($($name:ident => $module:ident,)*) => {
        #[derive(clap::Subcommand)]
        #[allow(clippy::large_enum_variant, reason = "there is one in a process")]
        pub(crate) enum Command {
            $($name($module::Args),)*
        }

        impl Command {
            pub(crate) fn run(self, out: Output) -> Result<(), Failure> {
                match self {
                    $(Self::$name(args) => $module::run(args, out),)*
                }
            }
        }
    };
}

commands! {
    Serve => serve,
    Agent => agent,
    Mcp => mcp,
    Key => key,
    Receipts => receipts,
    Operator => operator,
    Team => team,
    Login => login,
    Logout => logout,
    Policy => policy,
    Rules => rules,
    Approvals => approvals,
    Apply => apply,
    Config => config,
    Changes => changes,
    Store => store,
    Send => send,
    Task => task,
    Card => card,
    Check => check,
    Auth => auth,
    Radar => radar,
    DemoServer => demo_server,
    Schema => schema,
    Completion => completion,
}
