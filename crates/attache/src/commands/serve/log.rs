//! The gateway's log on standard error.

use std::io::IsTerminal;

use attache_gateway::{LogFormat, LogLevel, Settings};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub(super) fn start(settings: &Settings) {
    let level = match settings.log_level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // The libraries are left out, since some of them log whole messages.
    let log = tracing_subscriber::registry().with(Targets::new().with_target("attache", level));
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let in_colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    match settings.log_format {
        LogFormat::Text => log.with(lines.with_ansi(in_colour)).init(),
        LogFormat::Json => log.with(lines.json().flatten_event(true)).init(),
    }
}
