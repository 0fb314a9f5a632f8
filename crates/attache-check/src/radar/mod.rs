//! Which version of A2A a checkout or tutorial uses, and how much evidence there is for it.
//!
//! Each file is read once, on its own (`scan`). Labels (`label`), intent (`intent`), the score
//! (`evidence`) and the kind of project (`kind`) are then settled from what the whole project holds.

mod declarations;
mod document;
mod evidence;
mod git;
mod intent;
mod kind;
mod label;
mod markdown;
mod pattern;
mod report;
mod rules;
mod scan;
mod sdk;
mod summary;
mod usage;
mod walk;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use attache_protocol::Timestamp;

pub use report::{
    Claim, Commit, Evidence, File, Label, Marker, Project, ProjectKind, Report, Share, Skipped,
    Status,
};

/// Reads each path, a folder, a file or a git URL, as one project. The best comes first.
///
/// # Errors
/// If one of `paths` cannot be read. What cannot be read below it is listed as skipped.
pub fn survey(paths: &[PathBuf]) -> io::Result<Report> {
    let mut projects = paths.iter().map(|path| project(path)).collect::<io::Result<Vec<_>>>()?;
    projects.sort_by_key(|project| Reverse(project.score));
    Ok(Report { date: Timestamp::now(), projects })
}

fn project(given: &Path) -> io::Result<Project> {
    let remote = given.to_str().filter(|_| !given.exists()).and_then(git::Remote::parse);
    let path = remote.as_ref().map_or_else(|| given.display().to_string(), git::Remote::shown);
    let unreadable =
        |error: io::Error| io::Error::new(error.kind(), format!("{path} cannot be read: {error}"));
    let checkout = remote.as_ref().map(git::Remote::checkout).transpose().map_err(unreadable)?;
    let root = checkout.as_ref().map_or(given, |folder| folder.path());
    let (mut scans, mut skipped) = walk::read(root).map_err(unreadable)?;
    if checkout.is_some() {
        let temporary = root.display().to_string();
        let paths = scans
            .iter_mut()
            .map(|it| &mut it.path)
            .chain(skipped.iter_mut().map(|it| &mut it.path));
        paths.for_each(|file| *file = file.replacen(&temporary, &path, 1));
    }
    label::settle_hints(&mut scans);
    let uses_current = scans.iter().any(scan::Scan::uses_current);
    let mut files: Vec<_> = scans.iter().map(|scan| intent::judge(scan, uses_current)).collect();
    let (version, shares) = label::of_project(&scans, &files);
    intent::judge_readme(&scans, &mut files, version);
    let uses = evidence::uses(&scans);
    let evidence = evidence::gather(&scans, &files, &uses, version);
    let in_source = uses.iter().filter(|(scan, _)| !scan.is_prose);
    let frameworks: BTreeSet<_> = in_source.filter_map(|(_, found)| found.framework()).collect();
    let folder = root.canonicalize().unwrap_or_default();
    let folder = folder.file_name().unwrap_or_default().to_string_lossy();
    Ok(Project {
        commit: git::commit(root),
        kind: kind::of(remote.as_ref().map_or(&folder, git::Remote::name), &scans, &uses),
        frameworks: frameworks.into_iter().collect(),
        score: evidence.iter().map(|item| item.points).sum(),
        path,
        version,
        shares,
        evidence,
        files,
        skipped,
    })
}
