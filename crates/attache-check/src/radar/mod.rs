//! Which version of A2A a checkout or tutorial uses, and how much evidence there is for it.
//!
//! Each file is read once, on its own (`scan`). Labels (`label`), intent (`intent`) and the score
//! (`evidence`) are then settled from what the whole project holds.

mod document;
mod evidence;
mod intent;
mod label;
mod markdown;
mod pattern;
mod report;
mod rules;
mod scan;
mod sdk;
mod walk;

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};

use attache_protocol::Timestamp;

pub use report::{Claim, Evidence, File, Label, Marker, Project, Report, Skipped, Status};

/// Reads each path, a folder or a file, as one project. The best comes first.
///
/// # Errors
/// If one of `paths` cannot be read. What cannot be read below it is listed as skipped.
pub fn survey(paths: &[PathBuf]) -> io::Result<Report> {
    let mut projects = paths.iter().map(|path| project(path)).collect::<io::Result<Vec<_>>>()?;
    projects.sort_by_key(|project| Reverse(project.score));
    Ok(Report { date: Timestamp::now(), projects })
}

fn project(root: &Path) -> io::Result<Project> {
    let (mut scans, skipped) = walk::read(root).map_err(|error| {
        io::Error::new(error.kind(), format!("{} cannot be read: {error}", root.display()))
    })?;
    label::settle_hints(&mut scans);
    let uses_current = scans.iter().any(scan::Scan::uses_current);
    let mut files: Vec<_> = scans.iter().map(|scan| intent::judge(scan, uses_current)).collect();
    let version = label::of_project(&scans, &files);
    intent::judge_readme(&scans, &mut files, version);
    let evidence = evidence::gather(&scans, &files, version);
    let score = evidence.iter().map(|item| item.points).sum();
    Ok(Project { path: root.display().to_string(), version, score, evidence, files, skipped })
}
