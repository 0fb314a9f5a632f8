//! A card's findings as SARIF 2.1.0, each with its line and column.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use attache_protocol::card::{Finding, Level};
use attache_transport::internal::Reference;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use url::Url;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const SPECIFICATION: &str = "https://a2a-protocol.org/v1.0.0/specification";

/// `place` is where `document` came from, or `None` for standard input.
pub(super) fn log(findings: &[Finding], document: &[u8], place: Option<&Reference>) -> Value {
    let (text, uri) = (String::from_utf8_lossy(document), uri(place));
    let text = text.trim_start_matches('\u{feff}');
    let level = |finding: &Finding| match finding.level {
        Level::Error => "error",
        Level::Warning => "warning",
        _ => "note",
    };
    let rules: BTreeMap<_, _> = findings.iter().map(|finding| (finding.rule, finding)).collect();
    let rules = rules.values().map(|finding| {
        let source = format!("See §{} of the A2A 1.0 specification.", finding.section);
        json!({
            "id": finding.rule,
            "shortDescription": {"text": format!("Agent Card: {}", finding.rule)},
            "fullDescription": {"text": source},
            "help": {"text": source},
            "helpUri": SPECIFICATION,
            "defaultConfiguration": {"level": level(finding)},
        })
    });
    let results = findings.iter().map(|finding| {
        let Finding { rule, pointer, message, fix, .. } = finding;
        let (line, column) = position(text, pointer);
        let subject = if pointer.is_empty() { "The card" } else { pointer };
        json!({
            "ruleId": rule,
            "level": level(finding),
            "message": {"text": plain(&format!("{subject}: {message}. Fix: {fix}."))},
            "locations": [{"physicalLocation": {
                "artifactLocation": {"uri": uri},
                "region": {"startLine": line, "startColumn": column},
            }}],
        })
    });
    let driver = json!({
        "name": "attache card lint",
        "version": env!("CARGO_PKG_VERSION"),
        "rules": rules.collect::<Value>(),
    });
    json!({"$schema": SCHEMA, "version": "2.1.0", "runs": [{
        "tool": {"driver": driver},
        "columnKind": "unicodeCodePoints",
        "results": results.collect::<Value>(),
    }]})
}

/// In a SARIF message, braces are placeholders and `[a](b)` is a link (§3.11.5, §3.11.6).
fn plain(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}").replace("](", "] (")
}

/// A file under the current folder is relative, which is how code scanning finds it in a checkout.
fn uri(place: Option<&Reference>) -> String {
    let relative = |path: &Path| {
        let file = Url::from_file_path(path.canonicalize().ok()?).ok()?;
        let here = Url::from_directory_path(Path::new(".").canonicalize().ok()?).ok()?;
        // A colon in the first segment would read as the end of a scheme.
        let below = file.as_str().strip_prefix(here.as_str()).map(|it| it.replace(':', "%3A"));
        Some(below.unwrap_or(file.into()))
    };
    match place {
        Some(Reference::File(path)) => relative(path).unwrap_or("stdin".into()),
        Some(Reference::Url(url)) => {
            format!("{}{}", url.origin().ascii_serialization(), url.path())
        }
        None => "stdin".into(),
    }
}

/// The line and column of the value at `pointer`, or of its nearest parent that exists.
fn position(text: &str, pointer: &str) -> (usize, usize) {
    let mut value: &RawValue = match serde_json::from_str(text) {
        Ok(value) => value,
        Err(error) => return (error.line().max(1), error.column().max(1)),
    };
    for key in pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~")) {
        let member = || serde_json::from_str::<HashMap<String, _>>(value.get()).ok()?.remove(&key);
        let item = || {
            let items: Vec<&RawValue> = serde_json::from_str(value.get()).ok()?;
            items.get(key.parse::<usize>().ok()?).copied()
        };
        let Some(inner) = member().or_else(item) else { break };
        value = inner;
    }
    let before = &text[..value.get().as_ptr().addr() - text.as_ptr().addr()];
    let last_line = before.rsplit('\n').next().unwrap_or_default();
    (before.matches('\n').count() + 1, last_line.chars().count() + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_leads_to_its_value_or_to_the_nearest_that_exists() {
        let text = "\r\n{\"é\": 1, \"a/b\": [\r\n  0,\r\n  {\"c\": true}]}";
        let pointers = ["", "/é", "/a~1b/1/c", "/a~1b/1/missing/x", "/a~1b/7"];
        assert_eq!(
            pointers.map(|it| position(text, it)),
            [(2, 1), (2, 7), (4, 9), (4, 3), (2, 17)]
        );
        assert_eq!((position("{\n  oops", ""), position("", "/x")), ((2, 3), (1, 1)));
    }

    #[test]
    fn a_log_has_no_credential_link_or_placeholder() {
        let url = "https://me:hush@a.test/card.json?key=hush".parse().unwrap();
        assert_eq!(uri(Some(&url)), "https://a.test/card.json");
        assert_eq!(plain("{0} [a](b)"), "{{0}} [a] (b)");
    }
}
