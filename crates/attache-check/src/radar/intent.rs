//! Whether an old spelling is there on purpose, and whether a file claims more than it uses.
//!
//! Words help in the languages listed here. In any other, an old spelling that stands beside its
//! successor is enough.

use std::collections::{BTreeSet, HashSet};

use super::document::{Document, Kind};
use super::pattern::Pattern;
use super::scan::{Hit, Scan};
use super::{Claim, File, Label, Marker, Status, label};

static CLAIM: Pattern = Pattern::new(concat!(
    r"(?i)(?:\bA2A|Agent2Agent)[^\n\d.=<>/@]{0,40}?\bv?1\.0(?:\.\d)?(?:[^\w.]|\.\D|\.?$)",
    r"|\bA2A[ -]*(?:protocol )?v1(?:[^\w./]|$)|(?:^|[^\w.])v?1\.0(?:\.\d)?[^\n\d.,;:]{0,24}\bA2A\b",
    r"|(?:\bprotocol|\bspec|\bspecification|协议|规范) ?(?:version |版本 ?)?v?1\.0\b",
    r"|(?:^|[^\w.])v?1\.0 ?(?:版本?)?(?:spec|protocol|协议|规范)",
));
static OLD_VERSION: Pattern =
    Pattern::new(r#"[vV]0[._]?[1-3](?:\b|_)|(?:[^\d."'=:,\s][ \t]*|\n)(0\.[23x])\b"#);
static MIGRATION: Pattern = Pattern::new(concat!(
    r"(?i)migra(?:[tcz]|ç)|what.?s.new|breaking.change|change.?log|release.notes",
    r"|迁移|遷移|移行|마이그레이션|играци",
));
/// These may as well be about something else, as in "A2A vs MCP".
static CHANGE: Pattern =
    Pattern::new(r"(?i)upgrad|\bvs\b|differences|升级|升級|变更|变化|区别|对比");
/// What looks like a remark on the past, and is a quantity.
static QUANTITY: Pattern = Pattern::new(concat!(
    r"(?i)(?:temperature|top.?p|threshold|sleep|timeout|delay|温度)[^\n\d]{0,12}0\.[23]",
    r"|\b0\.[23](?:s\b| ?(?:sec(?:ond)?s?\b|秒|%))|\b(?:how|years?)[ -]old\b",
));
static FORMERLY: Pattern = Pattern::new(concat!(
    r"(?i)legacy|deprecated|obsolete|formerly|previously|renamed|no longer|replace[sd]|backward|",
    r"fall(?:s|ing)? ?back|compat(?:\b|_|ibility)|\bold(?:er)?\b|(?:#|//|\*\*)\s*before\b|",
    r"旧|舊|弃用|废弃|已移除|不再|改名|更名|兼容层|向后兼容|向下兼容|非推奨|후방|устарев|veraltet|obsolet",
));
static HISTORY: Pattern =
    Pattern::new(r"(?:^|/)(?:changelog|changes|history|release.?notes)(?:\.(?:md|rst|txt))?$");
static COMPAT_PATH: Pattern = Pattern::new(r"compat(?:[^i]|ibility)");
static OLD_FOLDER: Pattern = Pattern::new(r"(?:legacy|v0[._]?[1-3]?)(?:\.[^/]*)?/|cross.?version");
/// How many lines that are not blank a remark reaches ahead.
const REACH: usize = 3;

/// What a file's words say about its markers.
#[derive(Default)]
pub(super) struct Framing {
    claim: Option<Claim>,
    pub(super) title_says_migration: bool,
    names_old_version: bool,
    /// It names an old version, or has an old spelling and its successor.
    shows_both: bool,
    /// Lines that themselves speak of the past.
    remarks: BTreeSet<usize>,
    /// Lines with a marker that a remark or a heading above them covers.
    covered: HashSet<usize>,
}

pub(super) fn framing(document: &Document, hits: &[Hit]) -> Framing {
    let lines_of = |pattern: &Pattern| -> BTreeSet<_> {
        pattern.spans(&document.text).map(|span| document.line_at(span.end - 1)).collect()
    };
    let quantities = std::cell::LazyCell::new(|| lines_of(&QUANTITY));
    let remarks_by = |pattern| -> BTreeSet<_> {
        lines_of(pattern).into_iter().filter(|index| !quantities.contains(index)).collect()
    };
    let mut old_versions = remarks_by(&OLD_VERSION);
    // A pinned version is a use of it, and no remark on it.
    for hit in hits.iter().filter(|hit| matches!(hit.rule, "sdk" | "card-version")) {
        old_versions.remove(&hit.index);
    }
    let claim = CLAIM.spans(&document.text).map(|span| document.line_at(span.start + 1));
    let claim = claim.into_iter().find(|index| {
        let is_prose = document.lines[*index].kind != Kind::Code;
        is_prose && !old_versions.contains(index)
    });
    let mut framing = Framing {
        claim: claim.map(|index| Claim {
            line: document.lines[index].number,
            text: document.line_text(index).trim().chars().take(200).collect(),
        }),
        names_old_version: !old_versions.is_empty(),
        ..Framing::default()
    };
    if hits.iter().any(Hit::is_old) {
        framing.remarks = &old_versions | &remarks_by(&FORMERLY);
        let old_rules: HashSet<_> =
            hits.iter().filter(|hit| hit.is_old()).map(|hit| hit.rule).collect();
        framing.shows_both = framing.names_old_version
            || hits.iter().any(|hit| !hit.is_old() && old_rules.contains(hit.rule));
        framing.cover(document, hits);
    }
    framing
}

impl Framing {
    fn says_migration(&self, words: &str) -> bool {
        MIGRATION.is_in(words) || self.shows_both && CHANGE.is_in(words)
    }

    /// A heading covers its section, a sentence the block of code below it, and a comment the next
    /// few lines.
    fn cover(&mut self, document: &Document, hits: &[Hit]) {
        let marked: HashSet<_> = hits.iter().map(|hit| hit.index).collect();
        let (mut section, mut reach, mut block, mut has_title) = (None, 0, false, false);
        for (index, line) in document.lines.iter().enumerate() {
            let (text, is_remark) = (document.line_text(index), self.remarks.contains(&index));
            if let Kind::Heading(level) = line.kind {
                let migrates = self.says_migration(text);
                self.title_says_migration |= migrates && !has_title;
                section = section.filter(|open| *open < level);
                section = section.or((migrates || (is_remark && has_title)).then_some(level));
                (has_title, reach) = (true, 0);
            }
            if text.trim().is_empty() {
                continue;
            }
            let in_block = document.is_prose && line.kind == Kind::Code;
            if is_remark {
                reach = if document.is_prose { 2 } else { REACH + 1 };
            }
            block = in_block && (block || reach > 0);
            if marked.contains(&index) && (section.is_some() || block || reach > 0) {
                self.covered.insert(index);
            }
            reach = reach.saturating_sub(1);
        }
    }
}

pub(super) fn judge(scan: &Scan, project_uses_current: bool) -> File {
    let on_purpose = on_purpose(scan, project_uses_current);
    let markers: Vec<_> = scan.hits.iter().map(|hit| marker(hit, !on_purpose(hit))).collect();
    let claim = scan.framing.claim.clone();
    let version = label::of_file(scan);
    let status = match version {
        Label::None => None,
        Label::V1 => Some(Status::Current),
        _ if markers.iter().any(|marker| marker.outdated) => {
            Some(if claim.is_some() { Status::Misleading } else { Status::Outdated })
        }
        _ if scan.is_prose => Some(Status::Migration),
        _ => Some(Status::Compatibility),
    };
    File { path: scan.path.clone(), version, status, claim, markers }
}

/// The README at the top claims for the whole project.
pub(super) fn judge_readme(scans: &[Scan], files: &mut [File], project: Label) {
    let is_old = matches!(project, Label::V02 | Label::V03);
    for (scan, file) in scans.iter().zip(files) {
        if is_old && scan.name.starts_with("readme") && file.claim.is_some() {
            file.status = Some(Status::Misleading);
        }
    }
}

fn on_purpose(scan: &Scan, project_uses_current: bool) -> impl Fn(&Hit) -> bool {
    let Scan { name, framing, hits, is_prose, .. } = scan;
    let (old, current): (Vec<_>, Vec<_>) = hits.iter().partition(|hit| hit.is_old());
    let successors: HashSet<_> = current.iter().map(|hit| hit.rule).collect();
    let side_by_side: HashSet<_> = current.iter().map(|hit| (hit.rule, hit.index)).collect();
    let uses_current = !current.is_empty();
    let compares = !is_prose || framing.names_old_version;
    let old_rules: HashSet<_> = old.iter().map(|hit| hit.rule).collect();
    let paired = old_rules.intersection(&successors).count();
    let whole_file = !old.is_empty()
        && (HISTORY.is_in(name)
            || (uses_current && (framing.title_says_migration || framing.says_migration(name)))
            || (compares && paired >= 2 && paired * 2 >= old_rules.len())
            || ((uses_current || project_uses_current)
                && (COMPAT_PATH.is_in(name) || (!is_prose && OLD_FOLDER.is_in(name)))));
    let trusts_cover = uses_current || (project_uses_current && !is_prose);
    let trusts_remark = project_uses_current || framing.claim.is_some();
    move |hit| {
        whole_file
            || side_by_side.contains(&(hit.rule, hit.index))
            || (compares && successors.contains(hit.rule))
            || (hit.rule == "card-path" && scan.has_card_path && trusts_cover && compares)
            || (trusts_cover && framing.covered.contains(&hit.index))
            || (trusts_remark && framing.remarks.contains(&hit.index))
    }
}

fn marker(hit: &Hit, by_mistake: bool) -> Marker {
    Marker {
        rule: hit.rule,
        line: hit.line,
        text: hit.text.clone(),
        version: label::of_era(hit.era),
        outdated: hit.is_old() && by_mistake,
        replacement: hit.is_old().then(|| replacement(hit)),
    }
}

/// A `*` at the end stands for the enum value that was found.
fn replacement(hit: &Hit) -> String {
    let Some(prefix) = hit.replacement.strip_suffix('*') else { return hit.replacement.into() };
    let text = hit.text.replace("&quot;", " ");
    let mut words = text.rsplit(|c: char| !c.is_ascii_alphabetic() && !matches!(c, '-' | '_'));
    let value = words.find(|word| !word.is_empty()).unwrap_or_default();
    format!("{prefix}{}", value.to_uppercase().replace('-', "_"))
}
