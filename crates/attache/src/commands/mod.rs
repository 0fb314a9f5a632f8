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
    ($($heading:literal: $($name:ident => $module:ident),*;)*) => {
        #[derive(clap::Subcommand)]
        #[allow(clippy::large_enum_variant, reason = "there is one in a process")]
        pub(crate) enum Command {
            $($($name($module::Args),)*)*
        }

        const GROUPS: &[(&str, &[&str])] = &[$(($heading, &[$(stringify!($module)),*])),*];

        impl Command {
            pub(crate) fn run(self, out: Output) -> Result<(), Failure> {
                match self {
                    $($(Self::$name(args) => $module::run(args, out),)*)*
                }
            }
        }
    };
}

commands! {
    "Run a gateway":
        Serve => serve, Agent => agent, Mcp => mcp, Key => key, Receipts => receipts;
    "Decide who may do what":
        Rules => rules, Approvals => approvals, Policy => policy, Team => team,
        Operator => operator, Login => login, Logout => logout;
    "Look after a gateway":
        Apply => apply, Config => config, Changes => changes, Store => store;
    "Call an agent":
        Send => send, Task => task, Auth => auth;
    "Write an agent":
        Card => card, Check => check, Radar => radar, DemoServer => demo_server, Schema => schema;
    "Set up a shell":
        Completion => completion;
}

/// clap lists all commands under one heading, so the list is written here.
pub(crate) fn with_grouped_help(parser: clap::Command) -> clap::Command {
    let (heading, literal) = (parser.get_styles().get_header(), parser.get_styles().get_literal());
    let mut list = String::new();
    for (title, modules) in GROUPS {
        list += &format!("{heading}{title}:{heading:#}\n");
        for command in modules.iter().filter_map(|it| parser.find_subcommand(it.replace('_', "-")))
        {
            let (name, about) =
                (command.get_name(), command.get_about().cloned().unwrap_or_default());
            list += &format!("  {literal}{name:13}{literal:#}{about}\n");
        }
        list.push('\n');
    }
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    );
    parser.help_template(template)
}
