//! Why a command did not do its job: the error envelope and exit codes of the a2a-cli specification.

use std::process::ExitCode;
use std::{fmt, io};

use attache_protocol::{Error, ErrorKind};
use serde_json::{Value, json};

use crate::output::Output;

pub(crate) const USAGE: &str = "A2ACLI_ERR_USAGE";
pub(crate) const CARD_NOT_FOUND: &str = "A2ACLI_ERR_CARD_NOT_FOUND";
pub(crate) const CARD_INVALID: &str = "A2ACLI_ERR_CARD_INVALID";
pub(crate) const UNREACHABLE: &str = "A2ACLI_ERR_UNREACHABLE";
pub(crate) const CREDENTIALS_MISSING: &str = "A2ACLI_ERR_CREDENTIALS_MISSING";
pub(crate) const AUTH_FAILED: &str = "A2ACLI_ERR_AUTH_FAILED";
pub(crate) const TIMEOUT: &str = "A2ACLI_ERR_TIMEOUT";
pub(crate) const INTERNAL: &str = "A2ACLI_ERR_INTERNAL";
const REPORTED: &str = "";
const REPORTED_REFUSAL: &str = "refused";

#[derive(Debug)]
pub(crate) struct Failure {
    /// One of the constants above, or the name of a protocol error. It decides the exit code.
    pub(crate) code: &'static str,
    pub(crate) message: String,
    pub(crate) hint: Option<String>,
    /// The code with which the agent sent the error.
    pub(crate) a2a_code: Option<String>,
}

impl Failure {
    pub(crate) fn new(code: &'static str, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string(), hint: None, a2a_code: None }
    }

    /// Exit 2: the arguments are wrong.
    pub(crate) fn usage(message: impl fmt::Display) -> Self {
        Self::new(USAGE, message)
    }

    /// Exit 1, where no other code fits.
    pub(crate) fn other(message: impl fmt::Display) -> Self {
        Self::new(INTERNAL, message)
    }

    /// Exit 1 with nothing more printed, for a command whose result says what is wrong.
    pub(crate) fn reported() -> Self {
        Self::new(REPORTED, "")
    }

    /// Exit 4 with nothing more printed, for a result which says that the agent turned us away.
    pub(crate) fn reported_refusal() -> Self {
        Self::new(REPORTED_REFUSAL, "")
    }

    /// What to do next, ideally a command to paste.
    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub(crate) fn report(&self, out: Output) -> ExitCode {
        if !matches!(self.code, REPORTED | REPORTED_REFUSAL) {
            self.print(out);
        }
        ExitCode::from(match self.code {
            USAGE => 2,
            CARD_NOT_FOUND | UNREACHABLE => 3,
            CREDENTIALS_MISSING | AUTH_FAILED | REPORTED_REFUSAL => 4,
            TIMEOUT => 5,
            _ => 1,
        })
    }

    /// The hint, or else what usually mends a failure of this kind.
    fn next_step(&self) -> Option<&str> {
        self.hint.as_deref().or(match self.code {
            CARD_NOT_FOUND => Some(
                "give the agent's base URL or its card's URL; on a gateway that is HOST/agents/NAME",
            ),
            CARD_INVALID => Some("`attache card lint REF` lists what is wrong with a card"),
            UNREACHABLE => {
                Some("check that it is running, and the address: http or https, host and port")
            }
            _ => None,
        })
    }

    fn print(&self, out: Output) {
        if out.is_json() {
            let as_number = |code: &str| code.parse::<i64>().map_or(code.into(), Value::from);
            return out.json_line(&json!({"error": {
                "code": self.code,
                "message": self.message,
                "hint": self.next_step(),
                "a2aCode": self.a2a_code.as_deref().map(as_number),
            }}));
        }
        if self.code.starts_with("A2ACLI_") {
            out.note(format_args!("Error: {}", self.message));
        } else {
            out.note(format_args!("Error: {}: {}", self.code, self.message));
        }
        if let Some(hint) = self.next_step() {
            out.note(format_args!("Hint: {hint}"));
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let a2a_code = error.received_as().map(str::to_owned);
        let code = match error.kind() {
            ErrorKind::InvalidParams if a2a_code.is_none() => USAGE,
            ErrorKind::AgentNotFound => CARD_NOT_FOUND,
            ErrorKind::InvalidCard => CARD_INVALID,
            ErrorKind::Unavailable => UNREACHABLE,
            ErrorKind::Unauthenticated | ErrorKind::PermissionDenied => AUTH_FAILED,
            ErrorKind::Timeout => TIMEOUT,
            kind => kind.name(),
        };
        Self { a2a_code, ..Self::new(code, error.message()) }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::other(error)
    }
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        let text = error.to_string();
        let problem = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        Self::usage(problem.split_whitespace().collect::<Vec<_>>().join(" "))
            .hint("add --help for the flags and an example")
    }
}
