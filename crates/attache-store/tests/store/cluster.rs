//! A PostgreSQL server of the tests' own, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

use crate::support::Place;

pub(crate) const PASSWORD: &str = "open-sesame";

/// Runs each line of its input as a command. When the tests end, however they end, its input closes
/// and it removes the server.
const SERVER_SCRIPT: &str = r#"
set -e
dir=$(mktemp -d) && cd "$dir"
export PGDATA="$dir/data" PGHOST=127.0.0.1 PGUSER=attache PGDATABASE=postgres
trap 'pg_ctl stop -m immediate >/dev/null 2>&1 || true; rm -rf "$dir"' EXIT
echo "$PGPASSWORD" >password
initdb --no-sync --no-locale -E UTF8 -U attache -A scram-sha-256 --pwfile password >/dev/null
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test \
    -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1 \
    -keyout data/server.key -out data/server.crt 2>/dev/null
chmod 600 data/server.key
printf '%s\n' "listen_addresses = '127.0.0.1'" "unix_socket_directories = ''" "ssl = on" \
    "fsync = off" "max_connections = 300" >>data/postgresql.conf
start() { pg_ctl start -w -l log >/dev/null; }
start
echo "$dir"
while read -r line; do eval "$line" >/dev/null </dev/null; echo done; done
"#;

pub(crate) struct Cluster {
    shell: Mutex<(Child, BufReader<ChildStdout>)>,
    port: u16,
    pub(crate) certificate: PathBuf,
    databases: AtomicU32,
}

pub(crate) fn shared() -> &'static Cluster {
    static SHARED: LazyLock<Cluster> = LazyLock::new(Cluster::start);
    &SHARED
}

fn output(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn programs() -> PathBuf {
    let configured = output("pg_config", &["--bindir"]).map(PathBuf::from);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let debian = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = configured.into_iter().chain(std::env::split_paths(&path));
    (folders.chain(debian.map(|version| version.path().join("bin"))))
        .find(|folder| folder.join("initdb").exists())
        .expect("install PostgreSQL, or test without --features postgres-tests")
}

impl Cluster {
    pub(crate) fn start() -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let path = format!("{}:{}", programs().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", SERVER_SCRIPT])
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        command.env("PATH", path).env("PGPORT", port.to_string()).env("PGPASSWORD", PASSWORD);
        // Its own group, so that Ctrl-C leaves it alive to clean up.
        command.process_group(0);
        if rustix::process::geteuid().is_root() {
            let id = |flag| output("id", &[flag, "postgres"]).expect("root needs a user postgres");
            command.uid(id("-u").parse().unwrap()).gid(id("-g").parse().unwrap());
            command.env_remove("TMPDIR");
        }
        let mut child = command.spawn().unwrap();
        let mut answers = BufReader::new(child.stdout.take().unwrap());
        let certificate = PathBuf::from(answer(&mut answers)).join("data/server.crt");
        Self { shell: Mutex::new((child, answers)), port, certificate, databases: 0.into() }
    }

    pub(crate) fn run(&self, command: &str) {
        let (child, answers) = &mut *self.shell.lock().unwrap();
        writeln!(child.stdin.as_mut().unwrap(), "{command}").unwrap();
        assert_eq!(answer(answers), "done");
    }

    pub(crate) fn place(&self) -> Place {
        let name = format!("test{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.run(&format!("createdb {name}"));
        let url = format!("postgres://attache:{PASSWORD}@127.0.0.1:{}/{name}", self.port);
        Place { url: Some(url), ..Place::sqlite() }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Ok((child, _)) = self.shell.get_mut() {
            child.wait().ok();
        }
    }
}

fn answer(answers: &mut impl BufRead) -> String {
    answers.lines().next().expect("a PostgreSQL command failed").unwrap()
}

impl Place {
    /// Runs statements in this place's database, and fails if one does.
    pub(crate) fn sql(&self, statements: &str) {
        let url = self.url.as_ref().unwrap();
        let output = Command::new("psql").args(["-c", statements, url]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
