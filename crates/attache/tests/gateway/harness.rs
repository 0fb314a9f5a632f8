//! Starts gateways and agents on free loopback ports, and ends them with the test.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use attache::demo;
use attache_protocol::card::{Card, Interface};
use attache_protocol::*;
use attache_transport::internal::{Fetched, Http};
use attache_transport::{Call, Client, ClientOptions, Egress, Tls};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;

pub(crate) const JSON_RPC: Dialect = Dialect::new(Binding::JsonRpc, Version::V1_0);

/// The binary, with none of the settings of whoever runs the tests.
pub(crate) fn attache() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_attache"));
    command.env_clear();
    command
}

/// Tests that use one need `flavor = "multi_thread"`, since its commands block.
pub(crate) struct Gateway {
    pub(crate) url: String,
    pub(crate) process: Child,
    data: TempDir,
    flags: Vec<String>,
}

impl Gateway {
    pub(crate) fn start(flags: &[&str]) -> Self {
        let (data, flags) =
            (TempDir::new().unwrap(), flags.iter().map(ToString::to_string).collect::<Vec<_>>());
        let (process, url) = launch(data.path(), "127.0.0.1:0", &flags);
        Self { url, process, data, flags }
    }

    /// Kills the gateway without warning, and starts it again on the same port and data.
    pub(crate) fn crash_and_restart(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        self.process = launch(self.data(), &self.url.replace("http://", ""), &self.flags).0;
    }

    /// Stops the gateway as a service manager does, and waits for it to exit.
    pub(crate) fn stop(&mut self) {
        self.begin_to_stop();
        self.wait_for_exit();
    }

    pub(crate) fn begin_to_stop(&self) {
        self.signal("TERM");
    }

    pub(crate) fn signal(&self, name: &str) {
        let signal = format!("kill -s {name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &signal]).status().unwrap().success());
    }

    pub(crate) fn wait_for_exit(&mut self) {
        tokio::task::block_in_place(|| self.process.wait().unwrap());
    }

    pub(crate) fn stop_and_restart(&mut self) {
        self.stop();
        self.crash_and_restart();
    }

    pub(crate) fn data(&self) -> &Path {
        self.data.path()
    }

    /// Runs a command against this gateway, whatever comes of it.
    pub(crate) fn try_run(&self, arguments: &[&str]) -> Output {
        tokio::task::block_in_place(|| {
            attache().env("ATTACHE_DATA", self.data()).args(arguments).output().unwrap()
        })
    }

    /// Runs a command that must succeed, and returns its JSON.
    pub(crate) fn run(&self, arguments: &[&str]) -> Value {
        let output = self.try_run(&[arguments, &["-o", "json"]].concat());
        assert!(output.status.success(), "{arguments:?}: {}", text(&output));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    pub(crate) fn add(&self, name: &str, url: &str, flags: &[&str]) -> Value {
        self.run(&[&["agent", "add", url, "--name", name], flags].concat())
    }

    /// Registers an agent at a `--host` too, so that it can be called in every dialect.
    pub(crate) fn add_hosted(&self, name: &str, url: &str, flags: &[&str]) -> Value {
        self.add(name, url, &[&["--host", &self.host_of(name)], flags].concat())
    }

    fn host_of(&self, agent: &str) -> String {
        self.url.replace("http://127.0.0.1", &format!("{agent}.localhost"))
    }

    pub(crate) fn key(&self, name: &str, flags: &[&str]) -> String {
        self.run(&[&["key", "create", name], flags].concat())["key"].as_str().unwrap().into()
    }

    /// A client that speaks one dialect to an agent, and reads no card.
    pub(crate) fn client(&self, agent: &str, dialect: Dialect) -> Client {
        let mut interface = Interface::new(format!("{}/agents/{agent}/", self.url), dialect);
        match (dialect.binding, dialect.version) {
            (Binding::Grpc, Version::V0_3) => interface.url = self.host_of(agent),
            (Binding::Grpc, _) => interface.tenant = Some(agent.into()),
            _ => {}
        }
        let card =
            AgentCard::default().with_name(agent).with_supported_interfaces([(&interface).into()]);
        let mut options = ClientOptions::default();
        // Not every system resolves the names under `localhost`.
        options.egress = Egress::default().with_resolver(std::sync::Arc::new(|_| {
            Box::pin(async { Ok(vec![[127, 0, 0, 1].into()]) })
        }));
        Client::from_card(&Card::read(json!(card).to_string()).unwrap(), &options).unwrap()
    }

    pub(crate) fn receipt(&self, call: &Call) -> Value {
        self.run(&["receipts", "show", &call.receipt().expect("the answer names its receipt")])
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn launch(data: &Path, listen: &str, flags: &[String]) -> (Child, String) {
    let mut command = attache();
    command
        .env("ATTACHE_LISTEN", listen)
        .args(["serve", "-o", "json", "--data"])
        .arg(data)
        .args(flags);
    let (mut process, mut line) = (command.stdout(Stdio::piped()).spawn().unwrap(), String::new());
    tokio::task::block_in_place(|| {
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap()
    });
    let announced: Value = serde_json::from_str(&line).unwrap();
    (
        process,
        announced["url"]
            .as_str()
            .unwrap_or_else(|| panic!("the gateway did not start: {line}"))
            .into(),
    )
}

pub(crate) fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into()
}

/// A free port, and its URL.
pub(crate) async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

/// Starts a demo agent that speaks only these dialects, and returns its URL.
pub(crate) async fn demo_agent(dialects: &[Dialect]) -> String {
    let (listener, url) = listen().await;
    let options = demo::Options { dialects: dialects.to_vec(), ..Default::default() };
    tokio::spawn(demo::serve(listener, options, std::future::pending()));
    url
}

/// A call made with a key of the gateway.
pub(crate) fn as_caller(key: &str) -> Call {
    Call::default().with_header("attache-key", key).unwrap()
}

pub(crate) fn message(text: &str) -> Message {
    Message::user(uuid::Uuid::new_v4().to_string(), [Part::text(text)])
}

pub(crate) fn task_of(sent: SendMessageResponse) -> Task {
    match sent.payload {
        Some(Answer::Task(task)) => task,
        other => panic!("expected a task, got {other:?}"),
    }
}

/// One plain HTTP exchange.
pub(crate) async fn http(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: impl Into<bytes::Bytes>,
) -> Fetched {
    let headers = headers
        .iter()
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
        .collect();
    let client = Http::new(Egress::default(), Tls::default());
    client
        .exchange(method.parse().unwrap(), &url.parse().unwrap(), headers, body.into(), usize::MAX)
        .await
        .unwrap()
}

/// Waits until `found` gives something. The limit only keeps a failure from hanging.
pub(crate) async fn eventually<T>(what: &str, mut found: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_mins(1);
    loop {
        if let Some(value) = found().await {
            return value;
        }
        assert!(Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

impl Gateway {
    /// Starts the gateway again on the same data, with its log in the file `log` there.
    pub(crate) fn log_to_data_folder(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        let log = std::fs::File::create(self.data().join("log")).unwrap();
        let mut command = attache();
        command.env("ATTACHE_LISTEN", self.url.replace("http://", ""));
        command.args(["serve", "-o", "json", "--data"]).arg(self.data()).args(&self.flags);
        self.process = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let mut announced = BufReader::new(self.process.stdout.as_mut().unwrap());
        tokio::task::block_in_place(|| announced.read_line(&mut String::new()).unwrap());
    }
}
