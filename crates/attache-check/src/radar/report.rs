//! What the radar found, as it goes in JSON.

use std::fmt;

use attache_protocol::Timestamp;
use serde::{Serialize, Serializer};

#[derive(Debug, Serialize)]
pub struct Report {
    pub date: Timestamp,
    pub projects: Vec<Project>,
}

#[derive(Debug, Serialize)]
pub struct Project {
    pub path: String,
    /// Of a checkout or a URL.
    pub commit: Option<Commit>,
    pub kind: ProjectKind,
    /// Those through which its source serves or calls A2A.
    pub frameworks: Vec<&'static str>,
    pub version: Label,
    /// Of a `mixed` project.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<Share>,
    /// The sum of the evidence's points, from 0 to 100.
    pub score: u32,
    pub evidence: Vec<Evidence>,
    pub files: Vec<File>,
    pub skipped: Vec<Skipped>,
}

#[derive(Debug, Serialize)]
pub struct Commit {
    pub id: String,
    /// When it was committed.
    pub date: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ProjectKind {
    Sdk,
    Agent,
    Client,
    Gateway,
    Tutorial,
    /// It neither serves, calls nor explains A2A.
    None,
}

/// How many of the files that decided a project's label use one version. A file may use both.
#[derive(Debug, Serialize)]
pub struct Share {
    pub version: Label,
    pub files: usize,
    pub percent: usize,
}

#[derive(Debug, Serialize)]
pub struct Evidence {
    pub kind: &'static str,
    pub points: u32,
    pub file: String,
    pub line: usize,
    pub text: String,
}

#[derive(Debug, Serialize)]
pub struct File {
    pub path: String,
    pub version: Label,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
    pub markers: Vec<Marker>,
}

/// Where a file says that it is about 1.0.
#[derive(Clone, Debug, Serialize)]
pub struct Claim {
    pub line: usize,
    pub text: String,
}

#[derive(Debug, Serialize)]
pub struct Marker {
    pub rule: &'static str,
    pub line: usize,
    pub text: String,
    /// The newest version that has this spelling.
    pub version: Label,
    /// Older than 1.0, and not there on purpose.
    pub outdated: bool,
    /// What 1.0 has in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replacement: Option<String>,
}

/// A file or folder that may hold text and was not read.
#[derive(Debug, Serialize)]
pub struct Skipped {
    pub path: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    V1,
    V03,
    /// Or older.
    V02,
    /// Both 1.0 and an older version.
    Mixed,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Current,
    /// Prose that shows older spellings on purpose.
    Migration,
    /// Code or data that keeps older spellings on purpose.
    Compatibility,
    Outdated,
    /// Outdated, while it claims 1.0.
    Misleading,
}

impl Project {
    pub fn outdated_files(&self) -> impl Iterator<Item = &File> {
        self.files.iter().filter(|file| file.is_outdated())
    }
}

impl File {
    pub fn is_outdated(&self) -> bool {
        matches!(self.status, Some(Status::Outdated | Status::Misleading))
    }

    pub fn outdated_markers(&self) -> impl Iterator<Item = &Marker> {
        self.markers.iter().filter(|marker| marker.outdated)
    }
}

impl Label {
    pub(super) fn has_current(self) -> bool {
        matches!(self, Self::V1 | Self::Mixed)
    }
}

impl fmt::Display for ProjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V1 => "1.0",
            Self::V03 => "0.3",
            Self::V02 => "0.2",
            Self::Mixed => "mixed",
            Self::None => "none",
        })
    }
}

impl Serialize for Label {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
