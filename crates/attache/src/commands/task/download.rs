//! Saves a task's artifacts. Their names come from the agent, and so are not trusted.

use std::fs::{self, File};
use std::io::{self, Write};
use std::mem::discriminant;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use attache_protocol::*;
use attache_transport::{Agent, Egress};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::timeout;
use url::Url;

use crate::failure::{self, Failure};
use crate::output::Output;
use crate::remote::{Remote, Session};

const MAX_NAME_CHARACTERS: usize = 50;
const SILENCE: Duration = Duration::from_mins(1);

/// Save a task's artifacts as files, never over existing ones
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache task download -a localhost:7701 --dir results TASK_ID")]
pub(super) struct Args {
    /// The task's id
    id: String,
    /// The folder to save in
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Also fetch files that are given by URL, from public hosts or the agent's own
    #[arg(long)]
    fetch_urls: bool,
    #[command(flatten)]
    remote: Remote,
}

pub(super) fn run(args: &Args, out: Output) -> Result<(), Failure> {
    args.remote.talk(out, async |session| {
        let request = GetTaskRequest::default().with_id(&args.id);
        let task = session.client.get_task(&session.call, request).await?;
        session.announce();
        out.field("Task", &task.id);
        out.field("Context", &task.context_id);
        out.field("State", task.state());
        let files: Vec<_> =
            task.artifacts.iter().flat_map(|a| files_of(a).map(move |f| (a, f))).collect();
        if files.is_empty() {
            out.note("The task has no artifacts.");
        }
        let mut saved = Vec::new();
        for (index, (artifact, parts)) in files.iter().enumerate() {
            let name = file_name(artifact, &parts[0]);
            out.note(format_args!("[{}/{}] {name}", index + 1, files.len()));
            let mut entry = save(session, args, &name, parts).await?;
            entry["artifactId"] = artifact.artifact_id.clone().into();
            saved.push(entry);
        }
        out.result(&json!({"files": saved}), || {});
        Ok(())
    })
}

/// Chunks of text or of bytes make one file, until a part has a name of its own.
fn files_of(artifact: &Artifact) -> impl Iterator<Item = &[Part]> {
    artifact.parts.chunk_by(|earlier, later| {
        matches!(later.content, Some(Content::Text(_) | Content::Raw(_)))
            && earlier.content.as_ref().map(discriminant)
                == later.content.as_ref().map(discriminant)
            && (later.filename.is_empty() || later.filename == earlier.filename)
    })
}

fn file_name(artifact: &Artifact, part: &Part) -> String {
    let given = [&part.filename, &artifact.name, &artifact.artifact_id];
    let name = given.into_iter().map(|name| safe(name)).find(|name| !name.is_empty());
    let name = name.unwrap_or_else(|| "artifact".into());
    match part.content {
        _ if name.contains('.') || name == part.filename => name,
        Some(Content::Text(_)) => format!("{name}.txt"),
        Some(Content::Data(_)) => format!("{name}.json"),
        _ => format!("{name}.bin"),
    }
}

/// One path segment that is not hidden, not a flag, and not a device on Windows.
fn safe(name: &str) -> String {
    let last = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let excess = last.chars().count().saturating_sub(MAX_NAME_CHARACTERS);
    let plain = |c: char| if c.is_alphanumeric() || "._-".contains(c) { c } else { '_' };
    let name: String = last.chars().skip(excess).map(plain).collect();
    let name = name.trim_matches(['.', '-']);
    let stem = name.split('.').next().unwrap_or_default().trim_end_matches(char::is_numeric);
    let is_device = ["con", "prn", "aux", "nul", "com", "lpt"].contains(&&*stem.to_lowercase());
    if is_device { format!("_{name}") } else { name.into() }
}

async fn save(
    session: &Session<'_>,
    args: &Args,
    name: &str,
    parts: &[Part],
) -> Result<Value, Failure> {
    if let Some(Content::Url(url)) = parts[0].content.as_ref().filter(|_| !args.fetch_urls) {
        session.out.field("Not fetched", url);
        session.out.note("Add --fetch-urls to fetch it.");
        return Ok(json!({"url": url}));
    }
    let (path, mut file) = create(&args.dir, name).map_err(|error| {
        Failure::other(format!("cannot save {name} in {}: {error}", args.dir.display()))
    })?;
    if let Err(failure) = write(session, parts, &mut file).await {
        fs::remove_file(&path)?;
        return Err(failure);
    }
    let bytes = file.metadata()?.len();
    session.out.field("Saved", format_args!("{} ({bytes} bytes)", path.display()));
    Ok(json!({"path": path.to_string_lossy(), "bytes": bytes}))
}

/// Numbers the name until it is free. `create_new` does not follow links.
fn create(folder: &Path, name: &str) -> io::Result<(PathBuf, File)> {
    fs::create_dir_all(folder)?;
    let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    let (mut path, mut number) = (folder.join(name), 1);
    loop {
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            created => return created.map(|file| (path, file)),
        }
        path = folder.join(format!("{stem}-{number}{extension}"));
    }
}

async fn write(session: &Session<'_>, parts: &[Part], file: &mut File) -> Result<(), Failure> {
    for part in parts {
        match &part.content {
            Some(Content::Text(text)) => file.write_all(text.as_bytes())?,
            Some(Content::Raw(bytes)) => file.write_all(bytes)?,
            Some(Content::Data(data)) => file.write_all(data.as_str().as_bytes())?,
            Some(Content::Url(url)) => fetch(session, url, file).await?,
            _ => file.write_all(Json::new(part)?.as_str().as_bytes())?,
        }
    }
    Ok(())
}

/// No credential goes with the request, since the agent chose its address.
async fn fetch(session: &Session<'_>, address: &str, file: &mut File) -> Result<(), Failure> {
    let failed = |problem: &dyn std::fmt::Display| {
        Failure::other(format!("cannot fetch {address}: {problem}"))
    };
    let silent = |_| Failure::new(failure::TIMEOUT, format!("{address} sent nothing for a minute"));
    let own = session.client.interfaces().filter_map(|interface| interface.http_url().ok());
    let egress = own.fold(Egress::public_only(), |egress, url| {
        egress.allow_host(url.host_str().unwrap_or_default())
    });
    let http = session.remote.access().http(egress)?;
    let url = Url::parse(address).map_err(|error| failed(&error))?;
    let response = timeout(SILENCE, http.download(&url)).await.map_err(silent)?;
    let (head, mut body) = response.map_err(|error| failed(&error.message()))?.into_parts();
    if !head.status.is_success() {
        return Err(failed(&head.status));
    }
    let mut reported = Instant::now();
    while let Some(frame) = timeout(SILENCE, body.frame()).await.map_err(silent)? {
        file.write_all(&frame.map_err(|error| failed(&error))?.into_data().unwrap_or_default())?;
        if reported.elapsed() > Duration::from_secs(1) {
            reported = Instant::now();
            session.out.note(format_args!("  {} bytes so far", file.metadata()?.len()));
        }
    }
    Ok(())
}
