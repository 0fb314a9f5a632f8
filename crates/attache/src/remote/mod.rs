//! The flags that say how to reach an agent, and a command's conversation with it.

mod access;
pub(crate) mod logins;

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_check::wire_log::WireLog;
use attache_protocol::*;
use attache_transport::internal::{Found, choose_interfaces};
use attache_transport::{Agent, Call, Client, ClientOptions};

pub(crate) use access::Access;
use logins::Slot;

use crate::failure::{self, Failure};
use crate::input::{Secret, duration};
use crate::output::{Output, escaped};
use crate::runtime;

#[derive(clap::Args)]
#[command(next_help_heading = "Agent")]
pub(crate) struct Remote {
    /// The agent: a host, a base URL, a card's URL or a card file
    #[arg(short, long, value_name = "REF")]
    pub(crate) agent_card: Option<String>,
    /// A binding to prefer: JSONRPC, HTTP+JSON or GRPC (repeatable, best first)
    #[arg(long, value_name = "BINDING", value_delimiter = ',')]
    transport: Vec<Binding>,
    /// Speak only this version [default: 1.0, or 0.3 if the agent has nothing newer]
    #[arg(long, value_name = "VERSION")]
    a2a_version: Option<Version>,
    /// The address to call in place of the card's
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// Ask for an extension (repeatable)
    #[arg(long, value_name = "URI")]
    extension: Vec<String>,
    /// Give up after this long [default: after 15m of silence]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,
    /// The pause between reads of a task that is waited for
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "2s")]
    poll_interval: Duration,
    /// Read A2ACLI_* settings from this file in place of the nearest .env
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also show what was sent, history and metadata
    #[arg(long)]
    pub(crate) verbose: bool,
    /// Print each request and answer, without credentials, and their timing to standard error
    #[arg(long)]
    debug: bool,
    #[arg(skip)]
    wire_log: OnceCell<WireLog>,
    #[command(flatten)]
    access: Access,
}

/// One command's calls to its agent.
pub(crate) struct Session<'a> {
    pub(crate) client: Client,
    pub(crate) call: Call,
    pub(crate) out: Output,
    pub(crate) remote: &'a Remote,
    /// The task that a time-out would leave running.
    pub(crate) pending: &'a RefCell<Option<String>>,
    announced: Cell<bool>,
    /// Where the token in `call` is kept, if it comes from `auth login`.
    slot: Option<Slot>,
}

impl Remote {
    pub(crate) fn access(&self) -> &Access {
        &self.access
    }

    /// The agent's card.
    pub(crate) async fn find(&self, out: Output) -> Result<Found, Failure> {
        let found = self.access.look(self.reference()?, self.wire_log(out), out).await?;
        found.map_err(|(failure, _)| failure)
    }

    fn wire_log(&self, out: Output) -> Option<&WireLog> {
        let new = || WireLog::new(move |line| out.note(escaped(line)));
        self.debug.then(|| self.wire_log.get_or_init(new))
    }

    pub(crate) fn reference(&self) -> Result<&str, Failure> {
        self.agent_card.as_deref().ok_or_else(|| {
            Failure::usage("no agent is named").hint("give -a REF, or set A2ACLI_AGENT_CARD")
        })
    }

    /// Runs `command` within `--timeout`.
    pub(crate) fn within_timeout(
        &self,
        command: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        runtime::block_on(async {
            let Some(limit) = self.timeout else { return command.await };
            let late = |_| {
                Failure::new(failure::TIMEOUT, format!("--timeout of {limit:?} expired")).hint(
                    "give a longer one; `send --async` returns at once, with a task to follow",
                )
            };
            tokio::time::timeout(limit, command).await.map_err(late)?
        })
    }

    /// Connects to the agent and runs `command`.
    pub(crate) fn talk(
        &self,
        out: Output,
        command: impl AsyncFnOnce(&Session<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (pending, started) = (RefCell::new(None), Instant::now());
        let debug = |text: &dyn Display| {
            if self.debug {
                out.note(format_args!("[{:>9.1?}] {text}", started.elapsed()));
            }
        };
        let result = self.within_timeout(async {
            let found = self.find(out).await?;
            debug(&format_args!("read a card of generation {}", found.card.generation()));
            let (client, mut call) = self.connect(&found, out)?;
            let mut slot = Slot::of(found.url.as_ref(), Some(&found.card));
            let interfaces: Vec<_> = client.interfaces().cloned().collect();
            match self.access.login_for(slot.as_ref(), &interfaces, out).await? {
                Some(login) => call = login.attach(call)?,
                None => slot = None,
            }
            for interface in client.interfaces() {
                let address = interface.url.split('?').next().unwrap_or_default();
                debug(&format_args!("candidate: {} at {address}", interface.dialect()));
            }
            let announced = Cell::new(false);
            let session =
                Session { client, call, out, remote: self, pending: &pending, announced, slot };
            let result = command(&session).await;
            session.announce();
            let losses = session.call.losses();
            if !losses.is_empty() {
                out.note(format_args!("Warning: lost in translation: {}", losses.join(", ")));
            }
            if let repairs @ [_, ..] = &session.call.repairs()[..] {
                out.note(format_args!("Note: the agent's answer was repaired: {}", repairs.join(", ")));
            }
            if session.client.has_switched_version() {
                out.note("Warning: the card names another A2A version than the agent speaks; its author should correct `protocolVersion`");
            }
            match result.as_ref().err().and_then(|failure| failure.a2a_code.as_ref()) {
                Some(code) => debug(&format_args!("the agent sent the error code {code}")),
                None => debug(&"finished"),
            }
            match result {
                Err(failure) => {
                    Err(session.advise(access::refused(session.slot.as_ref(), failure).await))
                }
                done => done,
            }
        });
        result.map_err(|failure| match (pending.take(), failure.code) {
            (Some(id), failure::TIMEOUT | failure::UNREACHABLE) => {
                let wait = self.wait_command(&id);
                failure.hint(format!("the task may still be running: {wait}"))
            }
            _ => self.access.explain(failure),
        })
    }

    fn options(&self) -> ClientOptions {
        let mut options = ClientOptions::default();
        options.bindings.clone_from(&self.transport);
        options.endpoint.clone_from(&self.endpoint);
        options.version = self.a2a_version;
        // Longer than `--timeout`, which is then the one to be reported.
        options.timeout = self.timeout.map_or(options.timeout, |limit| limit * 2);
        options
    }

    fn connect(&self, found: &Found, out: Output) -> Result<(Client, Call), Failure> {
        let (card, options) = (found.card.model(), self.options());
        let interfaces = choose_interfaces(&found.card, found.url.as_ref(), &options)?;
        let call = self.extension.iter().fold(self.access.call(card)?, Call::with_extension);
        let http = self.access.logged_http(self.wire_log(out))?;
        let client = Client::assemble(Arc::new(card.clone()), &interfaces, http, &options)?;
        Ok((client.or_other_version(&options)?, call))
    }

    pub(crate) fn wait_command(&self, id: &str) -> String {
        let words: &[&str] =
            if id.starts_with('-') { &["--wait", "--", id] } else { &["--wait", id] };
        self.command_line("task get", words)
    }

    /// A command for a shell that reaches the same agent in the same way, apart from secrets.
    pub(crate) fn command_line(&self, verb: &str, last: &[&str]) -> String {
        let access = &self.access;
        let path = |file: &Option<PathBuf>| file.as_ref().map(|file| file.display().to_string());
        let single = [
            ("-a", self.agent_card.clone()),
            ("--a2a-version", self.a2a_version.map(|version| version.to_string())),
            ("--endpoint", self.endpoint.clone()),
            ("--config", path(&self.config)),
            ("--ca-cert", path(&access.ca_cert)),
            ("--client-cert", path(&access.client_cert)),
            ("--client-key", path(&access.client_key)),
            ("--bearer", access.bearer.as_ref().and_then(Secret::file_argument)),
            ("--api-key", access.api_key.as_ref().and_then(Secret::file_argument)),
        ];
        let flags = (single.into_iter().filter_map(|(flag, value)| Some((flag, value?))))
            .chain(self.transport.iter().map(|binding| ("--transport", binding.to_string())))
            .chain(self.extension.iter().map(|uri| ("--extension", uri.clone())));
        let words = flags
            .flat_map(|(flag, value)| [flag.to_owned(), value])
            .chain(access.insecure.then(|| "--insecure".into()))
            .chain(last.iter().map(|word| word.to_string()));
        let quoted = words.map(|word| shlex::try_quote(&word).unwrap_or_default().into_owned());
        format!("attache {verb} {}", quoted.collect::<Vec<_>>().join(" "))
    }
}

impl Session<'_> {
    /// Gives a failed call its next step. Those about credentials get theirs from `Access`.
    fn advise(&self, failure: Failure) -> Failure {
        match self.call.receipt() {
            _ if failure.hint.is_some() || failure.code == failure::AUTH_FAILED => failure,
            _ if failure.code == ErrorKind::TaskNotFound.name() => {
                failure.hint("check the id, and give the credential with which the task was made")
            }
            Some(id) => failure
                .hint(format!("the gateway's operator can trace it: attache receipts show {id}")),
            None => failure,
        }
    }

    /// Says once, after the first call, how the agent was reached.
    pub(crate) fn announce(&self) {
        let Some(dialect) = self.call.dialect_used() else { return };
        if self.announced.replace(true) {
            return;
        }
        self.out.field("Binding", dialect.binding);
        self.out.field("Version", dialect.version);
        if let Some(receipt) = self.call.receipt() {
            self.out.field("Receipt", receipt);
        }
        if dialect.version == Version::V0_3 && self.remote.a2a_version.is_none() {
            self.out.note("Note: speaking the older A2A 0.3; --a2a-version 1.0 forbids that");
        }
    }

    /// Reads `task` again until it has ended or needs its caller. An approval can take a day, so
    /// it is waited for only with `outlasts_approval`.
    pub(crate) async fn wait(
        &self,
        mut task: Task,
        history: Option<i32>,
        outlasts_approval: bool,
    ) -> Result<Task, Failure> {
        let goes_on = |task: &Task| {
            !task.state().is_settled()
                || outlasts_approval && attache_protocol::answer::awaits_approval(task)
        };
        if goes_on(&task) {
            self.pending.replace(Some(task.id.clone()));
            self.out.note(format_args!("Waiting for task {}", task.id));
        }
        while goes_on(&task) {
            tokio::time::sleep(self.remote.poll_interval).await;
            let mut request = GetTaskRequest::default().with_id(task.id);
            request.history_length = history;
            // A task may outlast a token.
            let login = self.remote.access.login(self.slot.as_ref()).await?;
            let call =
                login.iter().try_fold(self.call.clone(), |call, login| login.attach(call))?;
            task = self.client.get_task(&call, request).await?;
        }
        Ok(task)
    }
}
