//! The processes under test, and what Linux says that they use.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::card::Interface;
use attache_protocol::{Binding, Dialect, Version};
use attache_transport::internal::Http;
use attache_transport::{Client, ClientOptions, Credential, Egress, Tls};
use serde_json::{Value, json};

use crate::Result;

pub(crate) const MB: f64 = 1e6;

/// What a program prints, without the line break.
pub(crate) fn output(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).output();
    let output = output.map_err(|error| format!("{program} cannot be run: {error}"))?;
    if !output.status.success() {
        return Err(format!("{program}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

/// The user and system time of a process and of its children that have ended, in microseconds.
pub(crate) fn cpu(process: impl std::fmt::Display) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let ticks = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(4);
    // Linux reports these in hundredths of a second on every architecture.
    Ok(ticks.map(str::parse::<f64>).sum::<std::result::Result<f64, _>>()? * 1e4)
}

pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn cpu(&self) -> Result<f64> {
        cpu(self.0.id())
    }

    /// Resident bytes now, and at their peak.
    pub(crate) fn memory(&self) -> Result<(f64, f64)> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let read = |name| {
            status
                .split(name)
                .nth(1)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
                .map(|kib: f64| kib * 1024.0)
        };
        Ok(read("VmRSS:").zip(read("VmHWM:")).ok_or("no memory figures")?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `attache serve --workers 1` with its defaults, and one caller's key.
pub(crate) struct Gateway {
    pub(crate) process: Process,
    pub(crate) url: String,
    pub(crate) key: String,
    pub(crate) ready_after: Duration,
    token: String,
    http: Http,
}

impl Gateway {
    pub(crate) async fn start(data: &Path, flags: &[&str]) -> Result<Self> {
        let given = std::env::var_os("ATTACHE_BINARY");
        let binary = given.unwrap_or_else(|| env!("CARGO_BIN_EXE_attache").into());
        Self::start_binary(Path::new(&binary), data, flags).await
    }

    pub(crate) async fn start_binary(binary: &Path, data: &Path, flags: &[&str]) -> Result<Self> {
        let mut command = Command::new(binary);
        command
            .env_clear()
            .args(["serve", "--workers", "1", "--listen", "127.0.0.1:0", "-o", "json"])
            .args(flags);
        command.arg("--data").arg(data).stdout(Stdio::piped()).stderr(Stdio::null());
        let (started, mut line) = (Instant::now(), String::new());
        let mut process = Process(command.spawn()?);
        BufReader::new(process.0.stdout.as_mut().ok_or("no output")?).read_line(&mut line)?;
        let url =
            serde_json::from_str::<Value>(&line)?["url"].as_str().ok_or(line.as_str())?.to_owned();
        let token = fs::read_to_string(data.join("admin.token"))?.trim().to_owned();
        let http = Http::new(Egress::default(), Tls::default().without_verification());
        let mut gateway =
            Self { process, url, key: String::new(), ready_after: Duration::ZERO, token, http };
        gateway.request("GET", "/readyz", &Value::Null).await?;
        gateway.ready_after = started.elapsed();
        let name = format!("bench-{}", gateway.process.0.id());
        let made = gateway.request("POST", "/api/v1/keys", &json!({"name": name})).await?;
        gateway.key = made["key"].as_str().ok_or("no key")?.into();
        Ok(gateway)
    }

    pub(crate) async fn request(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        self.request_as(&self.token, method, path, body).await
    }

    pub(crate) async fn request_as(
        &self,
        token: &str,
        method: &str,
        path: &str,
        body: &Value,
    ) -> Result<Value> {
        let mut headers = http::HeaderMap::new();
        headers.insert("authorization", format!("Bearer {token}").parse()?);
        headers.insert("content-type", "application/json".parse()?);
        let (url, body) = (
            format!("{}{path}", self.url).parse()?,
            if body.is_null() { String::new() } else { body.to_string() },
        );
        let answer =
            self.http.exchange(method.parse()?, &url, headers, body.into(), usize::MAX).await?;
        let json: Value = serde_json::from_slice(&answer.body)?;
        if answer.status.is_success() { Ok(json) } else { Err(format!("{path}: {json}").into()) }
    }

    /// The median time of a read of the admin API, in milliseconds, and its answer.
    pub(crate) async fn time(&self, path: &str) -> Result<(f64, Value)> {
        let (mut times, mut answer) = (Vec::new(), Value::Null);
        for _ in 0..5 {
            let started = Instant::now();
            answer = self.request("GET", path, &Value::Null).await?;
            times.push(started.elapsed().as_secs_f64() * 1e3);
        }
        Ok((crate::median(times), answer))
    }

    pub(crate) async fn add(&self, name: &str, url: &str) -> Result {
        let agent = json!({"name": name, "url": url, "host": format!("{name}.localhost")});
        self.request("POST", "/api/v1/agents", &agent).await.map(drop)
    }

    pub(crate) fn client(&self, agent: &str, dialect: Dialect) -> Result<Client> {
        let mut interface = Interface::new(format!("{}/agents/{agent}/", self.url), dialect);
        match (dialect.binding, dialect.version) {
            (Binding::Grpc, Version::V0_3) => {
                interface.url = self.url.replace("127.0.0.1", &format!("{agent}.localhost"))
            }
            (Binding::Grpc, _) => interface.tenant = Some(agent.into()),
            _ => {}
        }
        let mut options = ClientOptions::default();
        options.credential = Some(Credential::Bearer(self.key.clone()));
        let loopback = Egress::default()
            .with_resolver(Arc::new(|_| Box::pin(async { Ok(vec![[127, 0, 0, 1].into()]) })));
        Ok(Client::assemble(
            Arc::default(),
            &[interface],
            Http::new(loopback, Tls::default()),
            &options,
        )?)
    }
}
