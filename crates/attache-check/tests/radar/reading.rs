use attache_check::radar::{self, Label, Status};
use serde_json::json;

use crate::{NEW_CALL, OLD_CALL, file, folder, project};

#[test]
fn every_way_of_saving_a_file_gives_the_same_result() {
    let text = format!("# A2A 1.0 教程\n\n```json\n{OLD_CALL}\n```\n");
    let result = |bytes: Vec<u8>| {
        let file = file("a.md", bytes);
        json!([file.version, file.status, file.claim, file.markers])
    };
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let clean = result(text.clone().into());
    assert_eq!((&clean[1], &clean[3][0]["line"]), (&json!("misleading"), &json!(4)));
    for bytes in [
        text.replace('\n', "\r").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
    ] {
        assert_eq!(result(bytes), clean);
    }
    assert_eq!(file("gbk.md", b"A2A \xbd\xcc\xb3\xcc message/send").version, Label::V03);
}

#[test]
fn a_notebook_is_read_by_its_cells_with_the_files_own_lines() {
    let notebook = json!({"cells": [
        {"cell_type": "markdown", "source": "# A2A 1.0\nHello"},
        {"cell_type": "code", "outputs": [{"text": NEW_CALL}], "source": ["# Send\n", OLD_CALL]},
    ]});
    let text = format!("{notebook:#}");
    let line = text.lines().position(|line| line.contains("message/send")).unwrap() + 1;
    let found = file("a.ipynb", &text);
    assert_eq!((found.version, found.status), (Label::V03, Some(Status::Misleading)));
    assert_eq!(found.markers[0].line, line);
    assert_eq!(file("cut.ipynb", &text[..text.len() - 5]).version, Label::Mixed);
}

#[test]
fn ignored_files_binaries_and_dependencies_are_left_out() {
    let project = project(&[
        (".gitignore", "build/\n*.log"),
        (".well-known/call.json", NEW_CALL),
        ("build/a.json", OLD_CALL),
        ("deep/a.log", OLD_CALL),
        ("node_modules/x/a.json", OLD_CALL),
        ("image.png", &format!("\0{OLD_CALL}")),
    ]);
    assert_eq!((project.version, project.files.len()), (Label::V1, 2));
}

#[test]
fn a_folder_inside_a_repository_follows_the_gitignore_above_it() {
    let root = folder(&[(".git/HEAD", ""), (".gitignore", "*.log"), ("docs/a.log", OLD_CALL)]);
    let label = |path| radar::survey(&[root.path().join(path)]).unwrap().projects[0].version;
    assert_eq!((label("docs"), label("docs/a.log")), (Label::None, Label::V03));
}

#[test]
fn a_file_past_the_limit_is_reported() {
    let project = project(&[("huge.txt", "x".repeat((32 << 20) + 1))]);
    assert!(project.files.is_empty() && project.skipped[0].reason.contains("32 MiB"));
}

#[cfg(unix)]
#[test]
fn links_are_not_followed() {
    let (root, outside) = (folder(&[("a.json", NEW_CALL)]), folder(&[("a.json", OLD_CALL)]));
    std::os::unix::fs::symlink(&outside, root.path().join("out")).unwrap();
    std::os::unix::fs::symlink(&root, root.path().join("loop")).unwrap();
    assert_eq!(radar::survey(&[root.path().into()]).unwrap().projects[0].files.len(), 1);
}

#[test]
fn a_file_cut_anywhere_has_its_markers_on_lines_that_exist() {
    let text =
        "A2A 1.0 旧\n```\n中0.3\n~~~\na2a-sdk>=0.3,<99999999999\n/message:send 中\n# \nRole.user";
    let names: Vec<_> = (0..text.len()).map(|end| format!("{end:03}.md")).collect();
    let cuts: Vec<_> = (0..text.len()).map(|end| (&*names[end], &text.as_bytes()[..end])).collect();
    let files = project(&cuts).files;
    assert_eq!(files.len(), cuts.len());
    for (file, (_, bytes)) in files.iter().zip(cuts) {
        let lines = 1..=bytes.split(|byte| *byte == b'\n').count();
        assert!(file.markers.iter().all(|marker| lines.contains(&marker.line)), "{file:?}");
    }
}
