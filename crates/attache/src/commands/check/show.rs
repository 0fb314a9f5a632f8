//! A conformance report on the terminal and in files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use attache_check::conformance::{Checked, Outcome, Report};

use crate::failure::Failure;
use crate::output::{Output, one_line};

/// Of a head or a body. The other formats have more.
const SHOWN_LINES: usize = 7;
const SHOWN_REASONS: usize = 5;

#[derive(clap::Args)]
#[command(next_help_heading = "Reports")]
pub(crate) struct Files {
    /// Also write the report as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write the report as one HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

fn unwritable(path: &Path, error: &std::io::Error) -> Failure {
    Failure::usage(format!("cannot write {}: {}", path.display(), error.kind()))
        .hint("name a file in a folder that exists")
}

impl Files {
    /// Finds out before a run, which may cost money, whether its reports can be written.
    pub(crate) fn prepare(&self) -> Result<(), Failure> {
        [&self.junit, &self.html].into_iter().flatten().try_for_each(|path| {
            let opened = std::fs::OpenOptions::new().append(true).create(true).open(path);
            opened.map(drop).map_err(|error| unwritable(path, &error))
        })
    }

    /// Prints and writes the report, and fails if the agent did.
    pub(crate) fn conclude(&self, report: &Report, out: Output) -> Result<(), Failure> {
        out.result(report, || show(report, out));
        let formats =
            [(&self.junit, Report::junit as fn(&Report) -> String), (&self.html, Report::html)];
        for (path, format) in formats {
            let Some(path) = path else { continue };
            std::fs::write(path, format(report)).map_err(|error| unwritable(path, &error))?;
        }
        match report.obstacle() {
            _ if report.summary.failed_must > 0 => Err(Failure::reported()),
            Some(obstacle) => {
                out.note(format_args!(
                    "Error: no interface could be checked: {}",
                    one_line(obstacle)
                ));
                out.note("Hint: mend that, and run the check again");
                Err(Failure::reported_refusal())
            }
            None => Ok(()),
        }
    }
}

fn show(report: &Report, out: Output) {
    out.field("Agent", report.agent.as_deref().unwrap_or("-"));
    out.field("Date", report.time);
    out.field("Protocol", format_args!("A2A {}", report.versions()));
    if report.unchecked_interfaces > 0 {
        out.field("Interfaces left unchecked", report.unchecked_interfaces);
    }
    for same in report.failures().chunk_by(|a, b| a.id == b.id) {
        failure(report, same, out);
    }
    let names: Vec<_> = report.places().map(|place| report.place_name(place)).collect();
    let row = |first: &str, cells: &[String]| {
        let cells =
            cells.iter().zip(&names).map(|(cell, name)| format!("  {cell:0$}", name.len().max(10)));
        out.line(format!("{first:11}{}", cells.collect::<String>()).trim_end());
    };
    out.line("");
    row("AREA", &names);
    for (area, tallies) in report.matrix() {
        row(area, &tallies.iter().map(|tally| tally.cell()).collect::<Vec<_>>());
    }
    out.line("");
    let mut reasons = BTreeMap::<_, usize>::new();
    for check in report.checks.iter().filter(|check| check.result == Outcome::Skip) {
        *reasons.entry(&check.detail).or_default() += 1;
    }
    let mut reasons: Vec<_> = reasons.into_iter().collect();
    reasons.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    for (reason, count) in reasons.into_iter().take(SHOWN_REASONS) {
        out.field(&format!("Skipped {count}"), reason);
    }
    out.field("Result", report.summary);
}

/// One check's failures, with the exchange of the first.
fn failure(report: &Report, same: &[&Checked], out: Output) {
    let Some(Checked { id, level, section, title, fix, request, answer, .. }) = same.first() else {
        return;
    };
    out.line(format_args!("\n{id} ({level}, §{section}): {title}"));
    for check in same {
        out.field(&format!("  {}", report.place_name(check.interface)), &check.detail);
    }
    fix.iter().for_each(|fix| out.field("  Fix", fix));
    for (mark, text) in [('>', request), ('<', answer)] {
        // The head and the body each have their share, so that many headers cannot hide the body.
        let parts = text.iter().flat_map(|text| text.splitn(2, "\n\n"));
        for line in parts
            .flat_map(|part| part.lines().filter(|line| !line.trim().is_empty()).take(SHOWN_LINES))
        {
            out.line(format_args!("    {mark} {:.400}", one_line(line)));
        }
    }
}
