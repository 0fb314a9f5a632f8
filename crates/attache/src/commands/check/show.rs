//! A conformance report on the terminal and in files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use attache_check::conformance::{AREAS, Baseline, CHECKS, Checked, Outcome, Report};

use crate::failure::Failure;
use crate::input::read_text;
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
    /// An earlier report of `-o json`. Failures that it has too do not fail this run
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// A check, or an area such as push, whose failures do not fail this run (repeatable)
    #[arg(long, value_name = "ID", value_delimiter = ',', value_parser = check_or_area)]
    ignore: Vec<String>,
}

/// A misspelt id would ignore nothing, and nobody would be told.
fn check_or_area(name: &str) -> Result<String, String> {
    let name = name.trim();
    let ids = CHECKS.iter().map(|check| check.id);
    if AREAS.contains(&name) || ids.clone().any(|id| id == name) {
        return Ok(name.into());
    }
    let area = name.split('.').next().unwrap_or_default();
    Err(match AREAS.contains(&area) {
        true => {
            let within: Vec<_> = ids.filter(|id| id.starts_with(area)).collect();
            format!("there is no such check; that area has {}", within.join(", "))
        }
        false => format!("give a check's id, or one of the areas {}", AREAS.join(", ")),
    })
}

fn unwritable(path: &Path, error: &std::io::Error) -> Failure {
    Failure::usage(format!("cannot write {}: {}", path.display(), error.kind()))
        .hint("name a file in a folder that exists")
}

impl Files {
    /// Finds out before a run, which may cost money, whether its files can be read and written.
    pub(crate) fn prepare(&self) -> Result<(), Failure> {
        self.baseline()?;
        [&self.junit, &self.html].into_iter().flatten().try_for_each(|path| {
            let opened = std::fs::OpenOptions::new().append(true).create(true).open(path);
            opened.map(drop).map_err(|error| unwritable(path, &error))
        })
    }

    fn baseline(&self) -> Result<Baseline, Failure> {
        let Some(path) = &self.baseline else { return Ok(Baseline::default()) };
        let text = read_text(path)?;
        serde_json::from_str(&text).map_err(|error| {
            let (path, is_empty) = (path.display(), text.trim().is_empty());
            let problem = match is_empty {
                true => format!("{path} is empty, as it is when the output is redirected to it"),
                false => format!("{path} is not a report of `attache check`: {error}"),
            };
            Failure::usage(problem)
                .hint("make one without --baseline: attache check REF -o json > baseline.json")
        })
    }

    /// Prints and writes the report, and fails if the agent did.
    pub(crate) fn conclude(&self, report: &Report, out: Output) -> Result<(), Failure> {
        let (baseline, mut report) = (self.baseline()?, report.clone());
        report.accept(&baseline, &self.ignore);
        let report = &report;
        if let Some(refused) = &report.refused {
            out.field("Credential", refused);
            out.field(
                "Fix",
                "give one that the agent accepts; the checks that need it were skipped",
            );
        }
        out.result(report, || show(report, out));
        if let fixed @ 1.. = baseline.fixed_in(report) {
            out.field("Fixed", format_args!("{fixed} of the baseline's failures; write it again"));
        }
        let formats =
            [(&self.junit, Report::junit as fn(&Report) -> String), (&self.html, Report::html)];
        for (path, format) in formats {
            let Some(path) = path else { continue };
            std::fs::write(path, format(report)).map_err(|error| unwritable(path, &error))?;
        }
        match report.obstacle() {
            _ if report.summary.new_must() > 0 => Err(Failure::reported()),
            Some(obstacle) => {
                out.note(format_args!(
                    "Error: no interface could be checked: {}",
                    one_line(obstacle)
                ));
                out.note("Hint: mend that, and run the check again");
                Err(Failure::reported_refusal())
            }
            None if report.prompt_was_refused() => {
                out.note("Error: no interface took the prompt without another credential");
                Err(Failure::reported_refusal())
            }
            // Otherwise a baseline that was made while the agent was down would pass for ever.
            None if report.summary.failed_must > 0 && !report.reached_an_interface() => {
                out.note("Error: no interface answered, which no baseline or --ignore accepts");
                Err(Failure::reported())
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
    let (known, new): (Vec<_>, Vec<_>) =
        report.failures().into_iter().partition(|check| check.accepted.is_some());
    new.chunk_by(|a, b| a.id == b.id).for_each(|same| failure(report, same, out));
    if !known.is_empty() {
        out.line("\nKnown failures:");
    }
    for check in known {
        let (Checked { id, level, detail, .. }, Some(why)) = (check, check.accepted) else {
            continue;
        };
        let place = report.place_name(check.interface);
        out.field(&format!("  {id} ({level}, {why}) on {place}"), format_args!("{detail:.160}"));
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
