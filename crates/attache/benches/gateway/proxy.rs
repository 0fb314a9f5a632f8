//! CPU and latency for a call, beside nginx as a plain proxy. A second nginx is the agent.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use crate::process::{Gateway, Process, output};
use crate::{Result, median};

pub(crate) const ROUNDS: usize = 3;
/// Long enough that the store has indexed what it was given, which is counted too.
const SETTLE: Duration = Duration::from_secs(3);

const RPC_ID: &str = r#"access_log off; log_not_found off;
    map $request_body $rpc_id { '~"id":(\d+)' $1; default null; }"#;

/// The answer must repeat the request's id, and nginx reads a body only for a module such as
/// `mirror`. `return` would run before that, so it is reached as an error page.
fn answering(answer: &str) -> String {
    format!(
        "location / {{ mirror /read; root absent; error_page 404 = @answer; }}
         location /read {{ return 204; }} location @answer {{ return 200 '{answer}'; }}"
    )
}

/// A self-signed certificate for the loopback address, and its key.
pub(crate) struct Certificate {
    files: [String; 2],
    _folder: TempDir,
}

impl Certificate {
    fn new() -> Result<Self> {
        let folder = TempDir::new()?;
        let files =
            ["own.pem", "own.key"].map(|name| folder.path().join(name).display().to_string());
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
        let arguments = request.split_whitespace().chain(["-out", &files[0], "-keyout", &files[1]]);
        output("openssl", &Vec::from_iter(arguments))?;
        Ok(Self { files, _folder: folder })
    }
}

pub(crate) struct Nginx {
    process: Process,
    pub(crate) url: String,
    _folder: TempDir,
}

impl Nginx {
    fn start(
        tls: Option<&Certificate>,
        outside_server: &str,
        locations: impl Fn(&str) -> String,
    ) -> Result<Self> {
        let folder = TempDir::new()?;
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let (url, listen) = match tls.map(|tls| &tls.files) {
            None => (format!("http://{address}"), address.to_string()),
            Some([certificate, key]) => (
                format!("https://{address}"),
                format!(
                    "{address} ssl; ssl_protocols TLSv1.3; ssl_certificate {certificate}; ssl_certificate_key {key}"
                ),
            ),
        };
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path .;"))
            .concat();
        let settings = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{ {temporary} keepalive_requests 100000000; default_type application/json; {outside_server}
                     server {{ listen {listen}; {} }} }}",
            locations(&url)
        );
        fs::write(folder.path().join("nginx.conf"), settings)?;
        let mut command = Command::new("nginx");
        command.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        let process =
            Process(command.spawn().map_err(|error| format!("nginx cannot be run: {error}"))?);
        std::thread::sleep(Duration::from_millis(500));
        Ok(Self { process, url, _folder: folder })
    }

    /// Answers every POST with a completed task of 600 bytes, whose id is random.
    pub(crate) fn agent(tls: Option<&Certificate>) -> Result<Self> {
        Self::start(tls, RPC_ID, |url| {
            let interface =
                json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
            let card = json!({"name": "canned", "supportedInterfaces": [interface]});
            let answer = |id: &str, padding| {
                let task = json!({
                    "id": id,
                    "contextId": format!("c{id}"),
                    "status": {"state": "TASK_STATE_COMPLETED", "timestamp": "2026-01-31T09:30:00.000Z"},
                    "artifacts": [{"artifactId": "answer", "parts": [{"text": "a".repeat(padding)}]}],
                });
                format!(r#"{{"jsonrpc":"2.0","id":$rpc_id,"result":{{"task":{task}}}}}"#)
            };
            let answer = answer("$request_id", 600 - answer(&"0".repeat(32), 0).len());
            format!("location /.well-known/ {{ return 200 '{card}'; }} {}", answering(&answer))
        })
    }

    /// A server of the revision 2026-07-28 with 50 tools, whose results are 600 bytes.
    pub(crate) fn mcp_server() -> Result<Self> {
        let tool = |number| {
            let (name, description) = (format!("tool{number}"), format!("Reads record {number}"));
            json!({"name": name, "description": description, "inputSchema": {"type": "object"}})
        };
        // nginx takes no text over 4 kB, so the list is in two variables.
        let half = |numbers: std::ops::Range<usize>| {
            Vec::from_iter(numbers.map(|number| tool(number).to_string())).join(",")
        };
        let call = json!({"content": [{"type": "text", "text": "a".repeat(530)}]});
        let discover = json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}});
        let results = format!(
            r#"{RPC_ID} map 0 $first {{ default '{}'; }} map 0 $second {{ default '{}'; }}
               map $http_mcp_method $result {{ tools/call '{call}'; tools/list '{{"tools":[$first,$second]}}'; default '{discover}'; }}"#,
            half(0..25),
            half(25..50)
        );
        Self::start(None, &results, |_| {
            answering(r#"{"jsonrpc":"2.0","id":$rpc_id,"result":$result}"#)
        })
    }

    fn proxy(tls: Option<&Certificate>, agent: &Self) -> Result<Self> {
        let (scheme, address) = agent.url.split_once("://").ok_or("no scheme")?;
        let upstream = format!(
            "access_log access.log; upstream agent {{ server {address}; keepalive 64; keepalive_requests 100000000; }}"
        );
        Self::start(tls, &upstream, |_| {
            format!(
                "location / {{ proxy_pass {scheme}://agent; proxy_ssl_protocols TLSv1.3; proxy_http_version 1.1; proxy_set_header Connection ''; }}"
            )
        })
    }
}

/// Returns the number of calls and their median latency in microseconds.
pub(crate) fn wrk(
    url: &str,
    version: &str,
    key: &str,
    connections: u32,
    seconds: u32,
) -> Result<(f64, f64)> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/gateway/send.lua");
    let run = attache_protocol::Timestamp::now().unix_millis().to_string();
    let mut command = Command::new("wrk");
    command.args([
        "-t1",
        &format!("-c{connections}"),
        &format!("-d{seconds}s"),
        "-s",
        script,
        url,
        "--",
        version,
        key,
        &run,
    ]);
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .map_err(|error| format!("wrk cannot be run: {error}"))?;
    let text = String::from_utf8(output.stdout)?;
    let figures: Vec<f64> =
        text.split("RESULT").skip(1).flat_map(str::split_whitespace).flat_map(str::parse).collect();
    match figures[..] {
        [calls, 0.0, latency] if calls > 0.0 => Ok((calls, latency)),
        _ => Err(format!("some answers were wrong or missing:\n{text}").into()),
    }
}

/// Microseconds of the process's CPU for each call, under 32 connections.
fn cpu_per_call(process: &Process, url: &str, version: &str, key: &str) -> Result<f64> {
    let before = process.cpu()?;
    let (calls, _) = wrk(url, version, key, 32, 5)?;
    std::thread::sleep(SETTLE);
    Ok((process.cpu()? - before) / calls)
}

impl Gateway {
    pub(crate) fn canned_url(&self) -> String {
        format!("{}/agents/canned/", self.url)
    }

    pub(crate) fn cpu_per_call(&self, version: &str) -> Result<f64> {
        cpu_per_call(&self.process, &self.canned_url(), version, &self.key)
    }

    pub(crate) fn cpu_per_tool_call(&self, tool: &str) -> Result<f64> {
        cpu_per_call(&self.process, &format!("{}/mcp", self.url), tool, &self.key)
    }
}

pub(crate) async fn plain() -> Result {
    let (agent, data) = (Nginx::agent(None)?, TempDir::new()?);
    let gateway = Gateway::start(data.path(), &[]).await?;
    gateway.add("canned", &agent.url).await?;
    compare(&gateway, &Nginx::proxy(None, &agent)?, &agent)
}

/// With TLS 1.3 on both sides of each proxy.
pub(crate) async fn with_tls() -> Result {
    let (tls, data) = (Certificate::new()?, TempDir::new()?);
    let (agent, [certificate, key]) = (Nginx::agent(Some(&tls))?, &tls.files);
    let gateway =
        Gateway::start(data.path(), &["--tls-cert", certificate, "--tls-key", key]).await?;
    let body =
        json!({"name": "canned", "url": agent.url, "caCert": fs::read_to_string(certificate)?});
    gateway.request("POST", "/api/v1/agents", &body).await?;
    compare(&gateway, &Nginx::proxy(Some(&tls), &agent)?, &agent)
}

fn compare(gateway: &Gateway, nginx: &Nginx, agent: &Nginx) -> Result {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let latency = |url: &str| wrk(url, "1.0", &gateway.key, 1, 2).map(|(_, latency)| latency);
        let direct = latency(&agent.url)?;
        rounds.push([
            cpu_per_call(&nginx.process, &nginx.url, "1.0", &gateway.key)?,
            gateway.cpu_per_call("1.0")?,
            gateway.cpu_per_call("0.3")?,
            latency(&nginx.url)? - direct,
            latency(&gateway.canned_url())? - direct,
        ]);
    }
    let column = |index: usize| median(rounds.iter().map(|round| round[index]).collect());
    for (label, ours, theirs) in [
        ("CPU per call, same dialect", 1, 0),
        ("CPU per call, 0.3 JSON-RPC to 1.0", 2, 0),
        ("Added median latency, one connection", 4, 3),
    ] {
        let (ours, theirs) = (column(ours), column(theirs));
        println!("{label}: {:.2}× nginx ({ours:.1} µs against {theirs:.1} µs)", ours / theirs);
    }
    Ok(())
}
