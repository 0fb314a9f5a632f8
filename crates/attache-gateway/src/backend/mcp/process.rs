//! A stdio server as a child of the gateway.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind};
#[cfg(unix)]
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::channel::{Channel, Link, connection_closed, read_messages};
use super::{Opening, Session};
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
    (offer, opening): (&str, &Opening),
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
    let (lines, to_write) = mpsc::channel(16);
    let channel =
        Channel::new(Link::Stdio(lines), ended.clone(), Arc::clone(&opening.list_changed));
    tokio::spawn(ended.clone().run_until_cancelled_owned(write_lines(to_write, input)));
    tokio::spawn(ended.run_until_cancelled_owned(read_lines(output, limit, Arc::clone(&channel))));
    match Session::open(channel, offer, opening.abilities).await {
        Ok(session) => Ok(session),
        Err(_) => {
            let said = last_line.await.unwrap_or_default();
            let message = format!("{program} did not complete the MCP handshake{said}");
            Err(Error::new(ErrorKind::InvalidAgentResponse, message))
        }
    }
}

async fn write_lines(mut lines: mpsc::Receiver<String>, mut input: ChildStdin) {
    while let Some(line) = lines.recv().await
        && input.write_all((line + "\n").as_bytes()).await.is_ok()
    {}
}

async fn read_lines(output: ChildStdout, limit: usize, channel: Arc<Channel>) {
    let mut output = BufReader::new(output);
    loop {
        let mut line = Vec::new();
        let read =
            (&mut output).take((limit as u64).saturating_add(2)).read_until(b'\n', &mut line).await;
        if !read.is_ok_and(|count| count > 0) {
            return channel.close(connection_closed());
        }
        if line.len() - usize::from(line.ends_with(b"\n")) > limit {
            let message = format!(
                "the server's answer is over the limit of {limit} bytes; --max-message-bytes sets it"
            );
            return channel.close(Error::new(ErrorKind::TooLarge, message));
        }
        match read_messages(&line) {
            Ok(messages) => {
                for message in messages {
                    channel.sort(message).await;
                }
            }
            // It may have been a response, for which a call would otherwise wait until its time is up.
            Err(cause)
                if line.starts_with(b"{")
                    && String::from_utf8_lossy(&line).contains("\"jsonrpc\"") =>
            {
                return channel.close(crate::mcp::not_mcp(cause));
            }
            // Many servers print a banner or their log there too.
            Err(_) => {}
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
