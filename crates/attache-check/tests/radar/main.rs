//! The radar, on files written for these tests.

mod intent;
mod labels;
mod manifests;
mod ranking;
mod reading;
mod usage;

use std::fs;

use attache_check::radar::{self, File, Project};
use tempfile::TempDir;

const OLD_CALL: &str = r#"{"jsonrpc": "2.0", "method": "message/send"}"#;
const NEW_CALL: &str =
    r#"{"jsonrpc": "2.0", "method": "SendMessage", "params": {"message": {"role": "ROLE_USER"}}}"#;

fn folder(files: &[(&str, impl AsRef<[u8]>)]) -> TempDir {
    let root = TempDir::new().unwrap();
    for (name, contents) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    root
}

fn project(files: &[(&str, impl AsRef<[u8]>)]) -> Project {
    radar::survey(&[folder(files).path().into()]).unwrap().projects.remove(0)
}

fn file(name: &str, contents: impl AsRef<[u8]>) -> File {
    project(&[(name, contents)]).files.remove(0)
}

/// Each row is a label, a file's name and its text.
#[track_caller]
fn assert_labels(rows: &[(&str, &str, &str)]) {
    let found = rows.iter().map(|(label, name, text)| (label, text, file(name, text)));
    let wrong: Vec<_> =
        found.filter(|(label, _, file)| file.version.to_string() != **label).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}
