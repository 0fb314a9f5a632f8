//! A PostgreSQL server of the benchmark's own, and a relay that puts it some milliseconds away.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::Result;
use crate::process::{cpu, output};

/// With PostgreSQL's own defaults, so each commit waits for the disk.
pub(crate) struct Postgres {
    pub(crate) address: SocketAddr,
    folder: TempDir,
    /// The user and the group to run as, because PostgreSQL refuses to run as root.
    owner: Option<(u32, u32)>,
}

impl Postgres {
    pub(crate) fn start() -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let id = |flag| Result::<u32>::Ok(output("id", &[flag, "postgres"])?.parse()?);
        let owner = if output("id", &["-u"])? == "0" { Some((id("-u")?, id("-g")?)) } else { None };
        let server = Self { address, folder: TempDir::new()?, owner };
        if let Some((user, group)) = owner {
            std::os::unix::fs::chown(server.folder.path(), Some(user), Some(group))?;
        }
        server.run("initdb", &["--no-sync", "--no-locale", "-Uattache", "-Atrust", "data"])?;
        let options = format!("-h 127.0.0.1 -p {} -k ''", address.port());
        server.run("pg_ctl", &["-D", "data", "start", "-w", "-l", "log", "-o", &options])?;
        Ok(server)
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result {
        let mut command =
            Command::new(format!("{}/{program}", output("pg_config", &["--bindir"])?));
        command.args(arguments).current_dir(self.folder.path()).stdout(Stdio::null());
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        if command.status()?.success() { Ok(()) } else { Err(format!("{program} failed").into()) }
    }

    /// The time of all the server's processes so far, in microseconds.
    pub(crate) fn cpu(&self) -> Result<f64> {
        let file = std::fs::read_to_string(self.folder.path().join("data/postmaster.pid"))?;
        let main = file.lines().next().unwrap_or_default();
        let children = output("pgrep", &["-P", main])?;
        // A child that has ended since it was listed counts in its parent's time from then on.
        Ok(children.lines().chain([main]).filter_map(|process| cpu(process).ok()).sum())
    }

    /// An address at which a round trip to the server takes `delay` longer.
    pub(crate) fn behind(&self, delay: Duration) -> Result<SocketAddr> {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0")?, self.address);
        let address = listener.local_addr()?;
        thread::spawn(move || -> Result {
            for near in listener.incoming() {
                // The egress guard is for the gateway's connections, and this is the benchmark's.
                #[allow(clippy::disallowed_methods)]
                let (near, far) = (near?, TcpStream::connect(server)?);
                relay(near.try_clone()?, far.try_clone()?, delay / 2)?;
                relay(far, near, delay / 2)?;
            }
            Ok(())
        });
        Ok(address)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.run("pg_ctl", &["-D", "data", "stop", "-m", "immediate"]);
    }
}

/// Threads, because the runtime's timers are a millisecond coarse.
fn relay(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> Result {
    to.set_nodelay(true)?;
    let (queue, queued) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && queue.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, bytes) in queued {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)?;
        }
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
