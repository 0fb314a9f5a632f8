//! Whether a project is an SDK, an agent, a client, a gateway or a tutorial.
//!
//! The code decides whether it serves or calls. Its name and README only choose among the kinds that
//! such code can be, since an SDK, a gateway and an agent all serve.

use std::collections::HashSet;

use super::ProjectKind;
use super::evidence::TEST_PATH;
use super::pattern::Pattern;
use super::scan::Scan;
use super::usage::{Side, Use};

const LONGEST_OPENING: usize = 300;
/// An agent needs few of the protocol's methods by name, and an SDK most.
const METHODS_OF_AN_SDK: usize = 3;

static EXAMPLE_PATH: Pattern = Pattern::new(r"(?:^|/)(?:examples?|samples?|demos?|docs?)/");
static TEACHES: Pattern = Pattern::new(
    r"(?i)\b(?:tutorials?|workshops?|course|codelab|lessons?|walkthrough|step.by.step|samples|examples)\b|教程|チュートリアル|튜토리얼",
);
static RELAYS: Pattern = Pattern::new(r"(?i)\b(?:gateway|proxy|bridge)\b|网关");
static LIBRARY: Pattern = Pattern::new(r"(?i)\b(?:sdk|library|framework|implementation|crate)\b");
static TOOL: Pattern = Pattern::new(r"(?i)\b(?:cli|client|inspector|command.line)\b");
/// What follows these words is what the project uses or talks to, and not what it is.
static SUBJECT_ENDS: Pattern =
    Pattern::new(r"(?i)\b(?:that|which|with|using|built|based|for|to|via|through|on)\b|[.!] ");

/// What a project calls itself.
#[derive(Default)]
pub(super) struct Description {
    title: String,
    /// The start of the first sentence, such as "A serverless gateway".
    subject: String,
}

impl Description {
    pub(super) fn of_readme(text: &str) -> Self {
        let lines = text.lines().map(str::trim);
        let title = lines.clone().find(|line| line.starts_with('#')).unwrap_or_default();
        let is_sentence = |line: &&str| {
            line.starts_with(|c: char| c.is_alphabetic() || "*`>".contains(c))
                && line.split(' ').count() > 5
                && !line.starts_with("by ")
        };
        let opening = lines.take(40).find(is_sentence).unwrap_or_default();
        let subject = |text: &str| {
            let end = SUBJECT_ENDS.spans(text).next().map_or(text.len(), |span| span.start);
            text[..end].chars().take(LONGEST_OPENING).collect()
        };
        Self { title: title.chars().take(LONGEST_OPENING).collect(), subject: subject(opening) }
    }
}

/// `name` is that of the project's folder or repository, and `uses` all that count.
pub(super) fn of(name: &str, scans: &[Scan], uses: &[(&Scan, &Use)]) -> ProjectKind {
    let in_source: Vec<_> = uses.iter().filter(|(scan, _)| !scan.is_prose).collect();
    if in_source.is_empty() {
        let explains = scans.iter().any(|scan| scan.is_prose && !scan.hits.is_empty());
        return if explains || !uses.is_empty() {
            ProjectKind::Tutorial
        } else {
            ProjectKind::None
        };
    }
    let is_core = |scan: &Scan| {
        !scan.is_prose && !TEST_PATH.is_in(&scan.name) && !EXAMPLE_PATH.is_in(&scan.name)
    };
    let has_core = in_source.iter().any(|(scan, _)| is_core(scan));
    let takes = |side| {
        in_source.iter().any(|(scan, found)| found.side == side && (is_core(scan) || !has_core))
    };
    let core_hits =
        scans.iter().filter(|scan| is_core(scan) && !scan.is_data).flat_map(|it| &it.hits);
    let methods = core_hits.filter(|hit| hit.is_code && hit.rule.starts_with("method-"));
    let has_protocol =
        methods.map(|hit| hit.rule).collect::<HashSet<_>>().len() >= METHODS_OF_AN_SDK;

    let none = Description::default();
    let readme = scans.iter().find_map(|scan| scan.description.as_ref()).unwrap_or(&none);
    let title = format!("{} {}", name.replace('_', " "), readme.title);
    let says = |words: &Pattern| words.is_in(&title) || words.is_in(&readme.subject);
    match () {
        () if says(&TEACHES) => ProjectKind::Tutorial,
        () if says(&RELAYS) => ProjectKind::Gateway,
        () if has_protocol && (says(&LIBRARY) || !has_core) => ProjectKind::Sdk,
        () if takes(Side::Serves) && !(takes(Side::Calls) && TOOL.is_in(&title)) => {
            ProjectKind::Agent
        }
        () => ProjectKind::Client,
    }
}
