//! Generates `docs/checks.md`, and keeps `docs/conformance.md` in step with the checks.

use attache_check::conformance::{AREAS, CHECKS, Level};

const CHECKS_PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/checks.md");

const INTRODUCTION: &str = "\
# The checks

These are the checks that [`attache check`](conformance.md) makes. Look here for the rule behind an id in a report, such
as `task.send`. The sections are those of specifications 1.0.1 and 0.3.0, and the last column has the matching ids of
the draft ACTS suite.

This page is generated from the checks' catalogue. After a change to that, write it again:

```sh
UPDATE_DOCS=1 cargo test -p attache --test conformance manual
```

| Id | Checks that | 1.0 | 0.3 | ACTS |
|---|---|---|---|---|
";

fn page() -> String {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/conformance.md");
    std::fs::read_to_string(path).unwrap()
}

/// What is in backticks and looks like the id of a check.
fn ids(text: &str) -> Vec<&str> {
    let is_id = |word: &&str| word.split_once('.').is_some_and(|(area, _)| AREAS.contains(&area));
    text.split('`').filter(is_id).collect()
}

#[test]
fn the_table_of_checks_is_the_catalogue() {
    let rule = |rule: Option<(Level, &str)>| {
        rule.map_or(String::new(), |(level, at)| format!("{level} §{at}"))
    };
    let rows = CHECKS.iter().map(|check| {
        let (current, old, acts) = (rule(check.current), rule(check.old), check.acts.join(", "));
        format!("| `{}` | {} | {current} | {old} | {acts} |\n", check.id, check.title)
    });
    let generated = INTRODUCTION.to_owned() + &rows.collect::<String>();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(CHECKS_PAGE, &generated).unwrap();
    }
    let page = std::fs::read_to_string(CHECKS_PAGE).unwrap().replace("\r\n", "\n");
    assert_eq!(page, generated, "run this test with UPDATE_DOCS=1 to write the page again");
}

#[test]
fn the_page_names_only_real_checks_and_every_must_among_the_requirements() {
    let page = page();
    for id in ids(&page) {
        assert!(CHECKS.iter().any(|check| check.id == id), "{id} is no check");
    }
    let named = ids(page.split_once("## Each MUST").unwrap().1);
    for check in CHECKS.iter().filter(|check| matches!(check.current, Some((Level::Must, _)))) {
        assert!(named.contains(&check.id), "{} answers to no requirement", check.id);
    }
}

#[test]
fn every_repair_has_a_check() {
    let page = include_str!("../../../../docs/repairs.md");
    for repair in attache_protocol::codec::Repair::ALL {
        let row = page.lines().find(|line| line.starts_with(&format!("| `{}` |", repair.name())));
        let named = ids(row.unwrap());
        let exists = |id: &&str| CHECKS.iter().any(|check| check.id == *id);
        assert!(!named.is_empty() && named.iter().all(exists), "{repair:?}: {named:?}");
    }
}
