//! Holds the crate to the structure that `docs/architecture.md` describes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

fn source_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// Each source file by its path under `src`.
fn sources(folder: &Path) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            found.extend(sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = path.strip_prefix(source_folder()).unwrap().to_str().unwrap().to_owned();
            found.insert(name, std::fs::read_to_string(&path).unwrap());
        }
    }
    found
}

fn first_word(text: &str) -> &str {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

/// The first name of each path in `code` that starts at the root of the crate.
fn roots<'a>(file: &str, code: &'a str) -> Vec<&'a str> {
    let depth = file.matches('/').count() + usize::from(!file.ends_with("/mod.rs"));
    let from_parents = "super::".repeat(depth);
    let before_tests = code.split("#[cfg(test)]").next().unwrap();
    let absolute = code.split("crate::").skip(1);
    absolute.chain(before_tests.split(&from_parents).skip(1)).map(first_word).collect()
}

#[test]
fn each_module_imports_only_those_after_it_in_lib_rs() {
    let mut sources = sources(&source_folder());
    let lib = sources.remove("lib.rs").unwrap();
    let declared =
        lib.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod "));
    let order: Vec<_> = declared.map(first_word).collect();
    assert_eq!(order[..3], ["app", "ingress", "call"]);
    for (file, code) in &sources {
        let own = order.iter().position(|module| *module == first_word(file)).unwrap();
        for root in roots(file, code) {
            // A re-export or a `{` would hide which module is meant, so neither is allowed.
            assert!(
                order[own..].contains(&root),
                "{file} uses `crate::{root}`, which is not below it"
            );
        }
    }
}

#[test]
fn an_import_from_above_is_found_however_it_is_written() {
    assert_eq!(roots("registry/entry.rs", "use crate::call::Calls; super::Record"), ["call"]);
    assert_eq!(roots("registry/mod.rs", "use super::call::Calls;"), ["call"]);
    assert_eq!(roots("registry/entry.rs", "use crate::{call, app};"), [""]);
}

#[test]
fn a_type_has_its_methods_in_the_file_that_defines_it() {
    for (file, code) in sources(&source_folder()) {
        let after = |keyword| code.split(keyword).skip(1).map(first_word);
        let defined: BTreeSet<_> = after("struct ").chain(after("enum ")).collect();
        let inherent =
            code.lines().filter(|line| line.starts_with("impl") && !line.contains(" for "));
        for line in inherent {
            let name = first_word(
                line.split_once("> ")
                    .filter(|_| line.starts_with("impl<"))
                    .map_or(&line[5..], |it| it.1),
            );
            assert!(
                defined.contains(name),
                "{file} adds methods to {name}, which is defined elsewhere"
            );
        }
    }
}

#[test]
fn each_file_opens_by_saying_what_it_is_for() {
    for (file, code) in sources(&source_folder()) {
        assert!(code.starts_with("//! "), "{file} has no opening comment");
    }
}
