//! Lists the console's files for `ingress/console.rs`, so that a new one needs no entry anywhere.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

/// `prefix` is the folder's path within the console. Files of other kinds are for its checks.
fn list(folder: &Path, prefix: &str, entries: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, name) = (entry.path(), format!("{prefix}{}", entry.file_name().display()));
        if name.starts_with('.') || name.contains("/.") {
            continue;
        } else if path.is_dir() {
            list(&path, &format!("{name}/"), entries)?;
        } else if [".js", ".css", ".svg"].iter().any(|ending| name.ends_with(ending)) {
            let file = format!("/console/{name}");
            entries.push(format!(
                "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), {file:?})))"
            ));
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=console");
    let mut entries = Vec::new();
    list(Path::new("console"), "", &mut entries)?;
    entries.sort();
    let out = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("OUT_DIR is not set"))?;
    fs::write(PathBuf::from(out).join("console.rs"), format!("&[{}]", entries.join(",\n")))
}
