use serde_json::{Value, json};

use crate::support::{Desk, Ran};

fn desk() -> Desk {
    let desk = Desk::new("");
    desk.write("stale/guide.md", "# A2A 1.0\n\nCall `message/send`.\n");
    desk.write("fresh/guide.md", "# Migrating to A2A 1.0\n`message/send` is now `SendMessage`.\n");
    desk
}

#[test]
fn the_report_comes_as_a_table_json_or_markdown_with_its_date() {
    let desk = desk();
    let report = desk.json("radar stale fresh");
    let [fresh, stale] = [0, 1].map(|rank| &report["projects"][rank]);
    assert_eq!((&fresh["path"], &stale["version"]), (&json!("fresh"), &json!("0.3")));
    let marker = json!({"rule": "method-send", "line": 3, "text": "message/send",
        "version": "0.3", "outdated": true, "replacement": "SendMessage"});
    assert_eq!(stale["files"][0]["markers"], json!([marker]));
    assert!(report["date"].as_str().unwrap().ends_with('Z'));

    let table = desk.run("radar stale fresh");
    assert_eq!(table.field("stale/guide.md:1"), "claims 1.0 but teaches 0.3");
    assert_eq!(table.field("stale/guide.md:3"), "message/send is 0.3; 1.0 has SendMessage");
    let page = desk.run("radar stale fresh --markdown");
    assert!(page.out.contains("\n| 2 | stale | 0.3 |"), "{page:?}");
    assert!([table, page].iter().all(|ran| ran.field("Date").ends_with('Z')));
}

#[test]
fn require_fails_on_outdated_material_only() {
    let desk = desk();
    let codes = ["stale", "stale --require 1.0", "fresh --require 1.0"]
        .map(|arguments| desk.run(&format!("radar {arguments}")).code);
    assert_eq!(codes, [0, 1, 0]);
    for line in ["radar missing", "radar stale --require 0.3", "radar stale --markdown"] {
        desk.fails(line, 2, "A2ACLI_ERR_USAGE");
    }
}

#[test]
fn require_fails_on_what_it_could_not_read() {
    let desk = desk();
    desk.write("fresh/huge.md", "x".repeat((32 << 20) + 1));
    let (plain, strict) = (desk.run("radar fresh"), desk.run("radar fresh --require 1.0"));
    assert_eq!((plain.code, strict.code), (0, 1));
    assert!(strict.err.contains("huge.md") && strict.err.contains("may be outdated"), "{strict:?}");
}

/// Runs git in the repository `repo`, at a fixed date.
fn git(desk: &Desk, arguments: &str) -> String {
    let mut git = std::process::Command::new("git");
    git.args(["-c", "user.name=t", "-c", "user.email=t@t.test"]).args(arguments.split(' '));
    git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.env("GIT_COMMITTER_DATE", "2026-03-04T05:06:07Z")
        .current_dir(desk.home.path().join("repo"));
    let ran = Ran::of(&mut git);
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.out.trim().into()
}

#[test]
fn a_git_url_or_a_checkout_comes_with_its_commit() {
    let desk = desk();
    desk.write("repo/old.md", "A2A has `message/send`.");
    for step in ["init --quiet", "add .", "commit -m first", "tag v1"] {
        git(&desk, step);
    }
    desk.write("repo/new.md", "A2A has `supportedInterfaces`.");
    for step in ["add .", "commit -m second"] {
        git(&desk, step);
    }
    desk.write("repo/untracked/a.md", "A2A");
    let url = format!("file://{}/repo", desk.home.path().display());
    let radar = |arguments: &str| {
        let mut command = desk.command(&format!("radar {arguments}"));
        Ran::of(command.env("PATH", std::env::var_os("PATH").unwrap()))
    };
    let project = |given: &str| {
        radar(&format!("'{given}' -o json")).out.parse::<Value>().unwrap()["projects"][0].take()
    };
    let commit = |name| json!({"id": git(&desk, &format!("rev-parse {name}")), "date": "2026-03-04T05:06:07.000Z"});

    let (head, tag) = (project(&url), project(&format!("{url}#v1")));
    assert_eq!((&head["commit"], &head["version"]), (&commit("HEAD"), &json!("mixed")));
    assert_eq!(head["files"][0]["path"], format!("{url}/new.md"));
    assert_eq!((&tag["commit"], &tag["version"]), (&commit("v1"), &json!("0.3")));
    let local =
        ["repo", "repo/old.md", "repo/untracked"].map(|path| project(path)["commit"].take());
    assert_eq!(local, [commit("HEAD"), commit("v1"), Value::Null]);

    let summary = radar(&format!("{url} --summary")).out;
    assert_eq!(summary.lines().count(), 3, "{summary}");
    assert!(
        summary.contains("mixed (50% 1.0, 50% 0.3)") && summary.contains(" 2026-03-04 "),
        "{summary}"
    );

    for (given, words) in [
        (format!("{url}#--upload-pack=true"), "git clone failed"),
        (format!("{url}-missing"), "git clone failed"),
        ("ext::true".into(), "one of the schemes"),
    ] {
        let ran = radar(&format!("'{given}'"));
        assert!(ran.code == 2 && ran.err.contains(words), "{ran:?}");
    }
}

#[test]
fn a_summary_has_nothing_on_files_in_any_format() {
    let desk = desk();
    assert!(desk.json("radar stale --summary")["projects"][0].get("files").is_none());
    for format in ["", "--markdown"] {
        let ran = desk.run(&format!("radar stale --summary {format}"));
        assert!(ran.out.contains("OPS") && !ran.out.contains("guide.md"), "{ran:?}");
    }
}
