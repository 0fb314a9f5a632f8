//! The report as a page of Markdown.

use super::evidence::KINDS;
use super::{File, Project, Report, Status};

impl Report {
    /// The ranking, and a section on each project.
    pub fn to_markdown(&self) -> String {
        self.summary_markdown() + &self.projects.iter().map(section).collect::<String>()
    }

    /// The ranking alone.
    pub fn summary_markdown(&self) -> String {
        let rows = self.projects.iter().enumerate().map(|(index, project)| {
            let cells = [
                (index + 1).to_string(),
                project.path.clone(),
                project.version_cell(),
                project.score.to_string(),
                project.outdated_files().count().to_string(),
                project.kind.to_string(),
                project.commit_cell(),
            ];
            cells.into_iter().chain(project.evidence_cells()).collect::<Vec<_>>()
        });
        let headings = ["Rank", "Project", "Version", "Score", "Outdated files", "Kind", "Commit"];
        let headings = [&headings[..], &KINDS.map(|kind| kind.heading)].concat();
        format!("# A2A radar\n\nDate: {}\n{}", self.date, table(&headings, rows))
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
        table(&["Evidence", "Points", "Where", "Found"], evidence),
        table(&["Called out", "Why"], called_out),
        table(&["Outdated", "Version", "Found", "In 1.0"], outdated),
        table(&["Not read", "Why"], skipped),
    ]
    .concat()
}

/// Nothing, if there are no rows.
fn table(headings: &[&str], rows: impl Iterator<Item = impl AsRef<[String]>>) -> String {
    let rows = rows.map(|row| {
        let cells: Vec<_> = row.as_ref().iter().map(|cell| escape(cell)).collect();
        format!("| {} |\n", cells.join(" | "))
    });
    match rows.collect::<String>() {
        rows if rows.is_empty() => rows,
        rows => {
            format!("\n| {} |\n|{}\n{rows}", headings.join(" | "), "---|".repeat(headings.len()))
        }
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
