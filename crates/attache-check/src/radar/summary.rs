//! The table with one row for each project, which the terminal and Markdown share.

use super::evidence::KINDS;
use super::{Label, Project};

/// The columns of [`Project::row`]: one for each kind of evidence, and seven more.
const COLUMNS: usize = KINDS.len() + 7;

impl Project {
    /// In capitals, and short, since there are many.
    pub fn headings() -> [&'static str; COLUMNS] {
        let evidence = KINDS.map(|kind| kind.heading);
        let all = [
            &["SCORE", "VERSION", "KIND"][..],
            &evidence,
            &["A2A FILES", "OUTDATED", "COMMIT", "PROJECT"],
        ];
        let mut all = all.into_iter().flatten();
        std::array::from_fn(|_| all.next().copied().unwrap_or_default())
    }

    pub fn row(&self) -> [String; COLUMNS] {
        let about_a2a = self.files.iter().filter(|file| file.version != Label::None).count();
        let mut all = [self.score.to_string(), self.version_cell(), self.kind.to_string()]
            .into_iter()
            .chain(self.evidence_cells())
            .chain([
                format!("{about_a2a} of {}", self.files.len()),
                self.outdated_files().count().to_string(),
                self.commit_cell(),
                self.path.clone(),
            ]);
        std::array::from_fn(|_| all.next().unwrap_or_default())
    }

    /// Such as `mixed (60% 1.0, 40% 0.3)`.
    pub(super) fn version_cell(&self) -> String {
        let shares = self.shares.iter().map(|it| format!("{}% {}", it.percent, it.version));
        match shares.collect::<Vec<_>>().join(", ") {
            shares if shares.is_empty() => self.version.to_string(),
            shares => format!("{} ({shares})", self.version),
        }
    }

    /// The points for each kind of evidence.
    pub(super) fn evidence_cells(&self) -> impl Iterator<Item = String> {
        KINDS.iter().map(|kind| {
            let found = self.evidence.iter().find(|item| item.kind == kind.name);
            found.map_or("-".into(), |item| item.points.to_string())
        })
    }

    pub(super) fn commit_cell(&self) -> String {
        let cell =
            |commit: &super::Commit| format!("{:.7} {:.10}", commit.id, commit.date.to_string());
        self.commit.as_ref().map_or("-".into(), cell)
    }
}
