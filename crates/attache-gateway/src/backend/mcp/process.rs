//! A stdio server as a child of the gateway.

use std::process::Stdio;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
use rmcp::model::ProtocolVersion;
use rmcp::transport::async_rw::AsyncRwTransport;
#[cfg(unix)]
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Session, TextRepairs};
use crate::background::Background;
use crate::problem::internal;
use crate::settings::Program;

/// All that a server gets of the gateway's own environment, which may hold secrets.
const INHERITED: [&str; 12] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "LANG",
    "TMPDIR",
    "APPDATA",
    "PATHEXT",
    "SYSTEMROOT",
    "TEMP",
    "USERPROFILE",
];
/// How long a server may take to exit once its input has closed.
const GRACE: Duration = Duration::from_secs(2);
/// How long it may take after SIGTERM.
#[cfg(unix)]
const LAST_GRACE: Duration = Duration::from_millis(500);

pub(super) async fn open(
    spec: &Program,
    background: &Background,
    limit: usize,
    offer: ProtocolVersion,
) -> Result<Session, Error> {
    let (program, arguments) = spec.command.split_first().ok_or_else(|| internal("no command"))?;
    let mut command = Command::new(program);
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.args(arguments).env_clear().envs(inherited).envs(&spec.env).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    if let Some(folder) = &spec.folder {
        command.current_dir(folder);
    }
    #[cfg(unix)]
    command.process_group(0);
    let mut child = command.spawn().map_err(|error| {
        Error::new(ErrorKind::Unavailable, format!("{program} cannot be started: {}", error.kind()))
    })?;
    let pipes = child.stdout.take().zip(child.stdin.take());
    let (output, input) = pipes.ok_or_else(|| internal("the server has no pipes"))?;
    let ended = background.stop_token();
    let last_line = background.spawn_to_finish(supervise(child, ended.clone()));
    let running = ended.clone().drop_guard();
    let repairs = TextRepairs::default();
    let output = repairs.clone().repair_lines(output, limit);
    let transport = AsyncRwTransport::new_client(output, input).with_max_line_length(limit);
    match Session::open(transport, repairs, offer).await {
        Ok(session) => Ok(session.holding(running, ended)),
        Err(_) => {
            drop(running);
            let said = last_line.await.unwrap_or_default();
            let message = format!("{program} did not complete the MCP handshake{said}");
            Err(Error::new(ErrorKind::InvalidAgentResponse, message))
        }
    }
}

/// Drains the child's standard error until it exits or `ended`. Returns the last line of it.
async fn supervise(mut child: Child, ended: CancellationToken) -> String {
    const KEPT_BYTES: usize = 4096;
    #[cfg(unix)]
    let group = Group::led_by(&child);
    let (mut errors, mut tail) = (child.stderr.take(), Vec::new());
    let drain = async {
        while let Some(errors) = &mut errors
            && errors.read_buf(&mut tail).await.is_ok_and(|count| count > 0)
        {
            tail.drain(..tail.len().saturating_sub(KEPT_BYTES));
        }
        child.wait().await
    };
    {
        tokio::pin!(drain);
        if ended.run_until_cancelled(&mut drain).await.is_none()
            && timeout(GRACE, &mut drain).await.is_err()
        {
            #[cfg(unix)]
            {
                group.signal(Signal::TERM);
                let _ = timeout(LAST_GRACE, drain).await;
            }
        }
    }
    #[cfg(unix)]
    drop(group);
    let _ = child.kill().await;
    let text = String::from_utf8_lossy(&tail);
    let last = text.lines().rfind(|line| !line.trim().is_empty());
    last.map_or(String::new(), |line| format!("; it last wrote: {line}"))
}

/// A child and all that it starts: under a launcher such as `npx`, the server is a grandchild.
#[cfg(unix)]
struct Group(Option<Pid>);

#[cfg(unix)]
impl Group {
    fn led_by(child: &Child) -> Self {
        Self(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)))
    }

    fn signal(&self, signal: Signal) {
        let _ = self.0.map(|leader| kill_process_group(leader, signal));
    }
}

#[cfg(unix)]
impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
