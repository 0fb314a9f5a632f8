//! Keeps `docs/conformance.md` in step with the checks.

use attache_check::conformance::{AREAS, CHECKS, Level};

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
    let table: String = rows.collect();
    assert!(
        page().replace("\r\n", "\n").contains(&format!("---|\n{table}\n")),
        "the table should be:\n{table}"
    );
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
