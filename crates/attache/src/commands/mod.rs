//! One module a command. Each has an `Args`, whose documentation is its help and which gives an
//! example in `after_help`, and a `run(Args, Output)` that makes a runtime if it needs one.

use crate::failure::Failure;
use crate::output::Output;

mod card;
mod completion;
mod demo_server;
mod schema;
mod send;
mod task;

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
    Send => send,
    Task => task,
    Card => card,
    DemoServer => demo_server,
    Schema => schema,
    Completion => completion,
}
