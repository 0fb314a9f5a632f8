//! Finds a project's text files and scans them on all cores.

use std::path::Path;
use std::sync::mpsc;
use std::{fs, io};

use ignore::{DirEntry, WalkBuilder, WalkState};

use super::Skipped;
use super::scan::Scan;

const LARGEST_FILE: u64 = 32 << 20;
/// A file with a zero in so many first bytes is a binary, as it is for git.
const SNIFFED: u64 = 8000;
const NOT_THE_PROJECTS: [&str; 7] =
    [".git", ".hg", ".svn", ".venv", ".ipynb_checkpoints", "node_modules", "site-packages"];

pub(super) fn read(root: &Path) -> io::Result<(Vec<Scan>, Vec<Skipped>)> {
    if !fs::metadata(root)?.is_dir() {
        let name = root.file_name().map_or(root, Path::new);
        let text = text_of(root)?.ok_or_else(|| {
            io::Error::other(
                "it is a binary, or UTF-16 without a byte order mark; save it as UTF-8",
            )
        })?;
        return Ok((vec![Scan::new(root, name, text)], Vec::new()));
    }
    fs::read_dir(root)?;
    let (sender, results) = mpsc::channel();
    walker(root)?.build_parallel().run(|| {
        Box::new(|entry| {
            if let Some(result) = visit(root, entry).transpose() {
                let _ = sender.send(result);
            }
            WalkState::Continue
        })
    });
    let (mut scans, mut skipped) = (Vec::new(), Vec::new());
    for result in results.try_iter() {
        match result {
            Ok(scan) => scans.push(scan),
            Err(skip) => skipped.push(skip),
        }
    }
    scans.sort_by(|a, b| a.path.cmp(&b.path));
    skipped.sort_by(|a, b| a.path.cmp(&b.path));
    Ok((scans, skipped))
}

/// Only the project's own `.gitignore` files apply, so that every machine gives the same answer.
fn walker(root: &Path) -> io::Result<WalkBuilder> {
    let in_repository = root.canonicalize()?.ancestors().any(|above| above.join(".git").exists());
    let mut walker = WalkBuilder::new(root);
    walker.standard_filters(false).git_ignore(true);
    walker.require_git(in_repository).parents(in_repository);
    walker.filter_entry(|entry| !NOT_THE_PROJECTS.iter().any(|name| entry.file_name() == *name));
    Ok(walker)
}

fn visit(root: &Path, entry: Result<DirEntry, ignore::Error>) -> Result<Option<Scan>, Skipped> {
    let skip = |path: &Path, reason| Skipped { path: path.display().to_string(), reason };
    let entry = entry.map_err(|error| skip(root, error.to_string()))?;
    if !entry.file_type().is_some_and(|kind| kind.is_file()) {
        return Ok(None);
    }
    let path = entry.path();
    let text = text_of(path).map_err(|error| skip(path, error.to_string()))?;
    Ok(text.map(|text| Scan::new(path, path.strip_prefix(root).unwrap_or(path), text)))
}

/// `None` for a binary.
fn text_of(path: &Path) -> io::Result<Option<String>> {
    use io::Read;

    let decode = |bytes: &[u8]| encoding_rs::UTF_8.decode(bytes).0.into_owned();
    let (mut file, mut bytes) = (fs::File::open(path)?, Vec::with_capacity(SNIFFED as usize));
    file.by_ref().take(SNIFFED).read_to_end(&mut bytes)?;
    let start = decode(&bytes);
    if start.contains('\0') {
        return Ok(None);
    }
    if file.take(LARGEST_FILE).read_to_end(&mut bytes)? == 0 {
        return Ok(Some(start));
    }
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(io::Error::other("it is over 32 MiB; split it, or list it in .gitignore"));
    }
    Ok(Some(decode(&bytes)))
}
