//! `attache radar`: which version of A2A a project uses.

use std::path::PathBuf;

use attache_check::radar::{self, File, Project, Report};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::output::{Output, one_line, word};

/// Tell which version of A2A checkouts, tutorials and files use, and rank them by evidence
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  attache radar vendor/agent-a vendor/agent-b
  attache radar https://github.com/a2aproject/a2a-python --summary
  attache radar docs --require 1.0
  attache radar checkouts/* --markdown > radar.md")]
pub(crate) struct Args {
    /// Folders, files or git URLs (URL#BRANCH or URL#TAG), each read as one project. Nothing in them is run
    #[arg(required = true, value_name = "PATH|GIT-URL")]
    paths: Vec<PathBuf>,
    /// Exit 1 if any file is outdated or unreadable; migration guides and compatibility layers pass
    #[arg(long, value_name = "VERSION", value_parser = ["1.0"])]
    require: Option<String>,
    /// Print the report as Markdown
    #[arg(long)]
    markdown: bool,
    /// Print one row for each project, and nothing on its files
    #[arg(long)]
    summary: bool,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    if args.markdown && out.is_json() {
        return Err(Failure::usage("--markdown and -o json are two formats").hint("give only one"));
    }
    let report = radar::survey(&args.paths)
        .map_err(|error| Failure::usage(error).hint("give a folder, a text file or a git URL"))?;
    match (out.is_json(), args.markdown, args.summary) {
        (true, _, true) => out.json(&without_files(&report)),
        (true, _, false) => out.json(&report),
        (_, true, true) => out.line(report.summary_markdown().trim_end()),
        (_, true, false) => out.line(report.to_markdown().trim_end()),
        (_, _, true) => show_summary(&report, out),
        (_, _, false) => {
            show_summary(&report, out);
            show_details(&report, out);
        }
    }
    for skipped in report.projects.iter().flat_map(|project| &project.skipped) {
        out.note(one_line(&format!("Not read: {}: {}", skipped.path, skipped.reason)));
    }
    let outdated = report.projects.iter().flat_map(Project::outdated_files).count();
    if args.require.is_some() && outdated > 0 {
        out.note(format_args!(
            "Outdated files: {outdated}. Use the replacements, or say beside an old spelling that it is \"legacy\"."
        ));
        return Err(Failure::reported());
    }
    if args.require.is_some() && report.projects.iter().any(|project| !project.skipped.is_empty()) {
        out.note("What was not read may be outdated. Make it readable, or list it in .gitignore.");
        return Err(Failure::reported());
    }
    Ok(())
}

fn without_files(report: &Report) -> Value {
    let mut json = json!(report);
    let projects = json["projects"].as_array_mut().into_iter().flatten();
    projects
        .filter_map(Value::as_object_mut)
        .for_each(|project| drop(project.shift_remove("files")));
    json
}

fn show_summary(report: &Report, out: Output) {
    out.field("Date", report.date);
    out.table(Project::headings(), report.projects.iter().map(Project::row), "");
}

fn show_details(report: &Report, out: Output) {
    for project in report.projects.iter().filter(|project| !project.evidence.is_empty()) {
        out.line("");
        out.field("Project", &project.path);
        project.frameworks.iter().for_each(|name| out.field("Framework", name));
        let rows = project.evidence.iter().map(|item| {
            let place = format!("{}:{}", item.file, item.line);
            [item.kind.into(), item.points.to_string(), item.text.clone(), place]
        });
        out.table(["EVIDENCE", "POINTS", "FOUND", "WHERE"], rows, "");
    }
    for project in &report.projects {
        let labelled: Vec<_> = project.files.iter().filter(|file| file.status.is_some()).collect();
        if labelled.is_empty() {
            continue;
        }
        out.line("");
        let row = |file: &&File| [file.version.to_string(), word(&file.status), file.path.clone()];
        out.table(["VERSION", "STATUS", "FILE"], labelled.iter().map(row), "");
        project.outdated_files().for_each(|file| show_faults(file, out));
    }
}

/// As a compiler writes them, so that editors and CI logs link to the line.
fn show_faults(file: &File, out: Output) {
    let fault = |line, problem| out.field(&format!("{}:{line}", file.path), problem);
    out.line("");
    if let Some((line, problem)) = file.call_out() {
        fault(line, problem);
    }
    for marker in file.outdated_markers() {
        let replacement = marker.replacement.as_deref().unwrap_or_default();
        fault(marker.line, format!("{} is {}; 1.0 has {replacement}", marker.text, marker.version));
    }
}
