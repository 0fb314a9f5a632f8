use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// A demo agent, and an empty home in which commands run against it.
pub(crate) struct Desk {
    pub(crate) url: String,
    pub(crate) home: TempDir,
    server: Child,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Desk {
    pub(crate) fn new(flags: &str) -> Self {
        let mut server = Command::new(env!("CARGO_BIN_EXE_attache"))
            .args(["demo-server", "--listen", "127.0.0.1:0", "-o", "json"])
            .args(flags.split_whitespace())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let url = line.parse::<Value>().unwrap()["url"].as_str().unwrap().to_owned();
        let desk = Self { url, home: TempDir::new().unwrap(), server };
        desk.write(".env", format!("A2ACLI_AGENT_CARD={}\n", desk.url));
        desk
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.home.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.home.path().join(name)).unwrap()
    }

    /// `line` is split as a shell would split it.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_attache"));
        command.args(shlex::split(line).unwrap()).current_dir(&self.home);
        command.env_clear().env("HOME", self.home.path());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    pub(crate) fn json(&self, line: &str) -> Value {
        let ran = self.run(&format!("{line} -o json"));
        assert_eq!(ran.code, 0, "{line}: {ran:?}");
        ran.out.parse().unwrap()
    }

    /// The id of the task that `send` starts with these arguments.
    pub(crate) fn task(&self, arguments: &str) -> String {
        self.json(&format!("send {arguments}"))["task"]["id"].as_str().unwrap().into()
    }

    /// The exit code and the error's code.
    #[track_caller]
    pub(crate) fn fails(&self, line: &str, exit: i32, code: &str) -> Value {
        let ran = self.run(&format!("{line} -o json"));
        let error = ran.out.lines().last().unwrap().parse::<Value>().unwrap()["error"].take();
        assert_eq!((ran.code, error["code"].as_str()), (exit, Some(code)), "{line}: {ran:?}");
        error
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap(),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    #[track_caller]
    pub(crate) fn field(&self, label: &str) -> &str {
        let found =
            self.out.lines().rev().find_map(|line| line.strip_prefix(label)?.strip_prefix(": "));
        found.unwrap_or_else(|| panic!("no {label} in {self:?}"))
    }
}

/// Serves `handler` on a thread of its own until the tests end.
pub(crate) fn serve<F>(
    handler: impl Fn(http::Request<hyper::body::Incoming>) -> F + Clone + Send + Sync + 'static,
) -> String
where
    F: Future<Output = http::Response<attache_transport::internal::Body>> + Send + 'static,
{
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let listener = attache_transport::internal::Listener::new(socket.try_into().unwrap());
            listener.serve(move |request, _| handler(request), std::future::pending()).await;
        });
    });
    url
}
