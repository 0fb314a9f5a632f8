//! The report as a page of Markdown.

use super::{File, Project, Report, Status};

impl Report {
    pub fn to_markdown(&self) -> String {
        let ranking = self.projects.iter().enumerate().map(|(index, project)| {
            [
                (index + 1).to_string(),
                project.path.clone(),
                project.version.to_string(),
                project.score.to_string(),
                project.outdated_files().count().to_string(),
            ]
        });
        let ranking = table(["Rank", "Project", "Version", "Score", "Outdated files"], ranking);
        let sections: String = self.projects.iter().map(section).collect();
        format!("# A2A radar\n\nDate: {}\n{ranking}{sections}", self.date)
    }
}

impl File {
    /// For a file that is called out: its claim's line, and what is wrong with it.
    pub fn call_out(&self) -> Option<(usize, String)> {
        let claim = self.claim.as_ref().filter(|_| self.status == Some(Status::Misleading))?;
        let used = self.outdated_markers().next().map_or_else(
            || "the project uses an older version".into(),
            |marker| format!("teaches {}", marker.version),
        );
        Some((claim.line, format!("claims 1.0 but {used}")))
    }
}

fn section(project: &Project) -> String {
    let evidence = project.evidence.iter().map(|item| {
        let place = format!("{}:{}", item.file, item.line);
        [item.kind.into(), item.points.to_string(), place, item.text.clone()]
    });
    let called_out = project.files.iter().filter_map(|file| {
        file.call_out().map(|(line, problem)| [format!("{}:{line}", file.path), problem])
    });
    let outdated = project.files.iter().flat_map(|file| {
        file.outdated_markers().map(|marker| {
            [
                format!("{}:{}", file.path, marker.line),
                marker.version.to_string(),
                marker.text.clone(),
                marker.replacement.clone().unwrap_or_default(),
            ]
        })
    });
    let skipped = project.skipped.iter().map(|skip| [skip.path.clone(), skip.reason.clone()]);
    [
        format!("\n## {}\n", escape(&project.path)),
        table(["Evidence", "Points", "Where", "Found"], evidence),
        table(["Called out", "Why"], called_out),
        table(["Outdated", "Version", "Found", "In 1.0"], outdated),
        table(["Not read", "Why"], skipped),
    ]
    .concat()
}

/// Nothing, if there are no rows.
fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|row| format!("| {} |\n", row.map(|cell| escape(&cell)).join(" | ")));
    match rows.collect::<String>() {
        rows if rows.is_empty() => rows,
        rows => format!("\n| {} |\n|{}\n{rows}", headings.join(" | "), "---|".repeat(N)),
    }
}

/// Paths and excerpts are other people's text, and must not become links, markup or cells.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if r"\`*_[]<>|&~$@#".contains(character) {
            escaped.push('\\');
        }
        escaped.push(if character.is_control() { ' ' } else { character });
    }
    escaped
}
