//! The `attache send` command that repeats a captured call.

use attache_protocol::{Dialect, Request};
use attache_transport::Call;

/// Linux takes no argument over 128 KiB.
const MAX_BYTES: usize = 64 << 10;

/// `None` for what is no send, or too large for a command line.
pub(super) fn repeating(
    url: &str,
    dialect: Option<Dialect>,
    call: &Call,
    request: &Request,
) -> Option<String> {
    let send = request.send()?;
    let message = send.message.as_ref()?;
    let mut words = Vec::from(["attache", "send", "-a", url].map(String::from));
    let mut add = |flag: &str, value: &str| {
        if !value.is_empty() {
            words.extend([flag.into(), value.into()]);
        }
    };
    if let Some(Dialect { binding, version }) = dialect {
        add("--transport", binding.into());
        add("--a2a-version", version.into());
    }
    add("--task-id", &message.task_id);
    add("--context-id", &message.context_id);
    for uri in call.extensions() {
        add("--extension", uri);
    }
    for (flag, metadata) in
        [("--metadata", &send.metadata), ("--message-metadata", &message.metadata)]
    {
        if let Some(metadata) = metadata {
            add(flag, &serde_json::to_string(metadata).ok()?);
        }
    }
    add("--parts", &serde_json::to_string(&message.parts).ok()?);
    if request.operation().is_streaming() {
        words.push("--stream".into());
    } else if send.configuration.as_ref().is_some_and(|it| it.return_immediately) {
        words.push("--async".into());
    }
    shlex::try_join(words.iter().map(String::as_str)).ok().filter(|line| line.len() <= MAX_BYTES)
}
