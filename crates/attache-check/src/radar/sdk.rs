//! The official SDKs in manifests, lock files and install commands, and what their releases speak.

use std::ops::Range;

use super::document::Document;
use super::pattern::Pattern;
use super::rules::Era;

struct Sdk {
    package: Pattern,
    /// The first release that speaks 0.3. From release 1 on, each speaks 1.0.
    /// `None` for a package that has always spoken 1.0.
    first_03: Option<(u32, u32)>,
    replacement: &'static str,
}

const fn sdk(package: &'static str, first_03: Option<(u32, u32)>, current: &'static str) -> Sdk {
    Sdk { package: Pattern::new(package), first_03, replacement: current }
}

#[rustfmt::skip]
static SDKS: [Sdk; 8] = [
    sdk(r"(?:^|[^\w/@.-]|dependencies\.)((?i:a2a[-_]sdk)(?:\[[\w, -]*\])?)(?:[^\w/.-]|$)", Some((0, 3)), "a2a-sdk>=1.0"),
    sdk(r"@a2a-js/sdk\b", Some((0, 3)), "@a2a-js/sdk@^1.0.0"),
    sdk(r"(?:^|[^/])(github\.com/a2aproject/a2a-go/v2)\b", None, ""),
    sdk(r"(?:^|[^/])(github\.com/a2aproject/a2a-go)\b", Some((0, 0)), "github.com/a2aproject/a2a-go/v2"),
    sdk(r"<artifactId>[\w.-]+</artifactId>\s*<groupId>io\.github\.a2asdk</groupId>|\bio\.github\.a2asdk(?::[\w.-]+|</groupId>\s*<artifactId>[\w.-]+</artifactId>|«,\s*name\s*[:=]\s*«[\w.-]+)", Some((0, 3)), "org.a2aproject.sdk, 1.0.0.Final or later"),
    sdk(r"\borg\.a2aproject\.sdk(?::[\w.-]+|</groupId>|«,\s*name\b)", None, ""),
    sdk(r#"(?:(?:Include|Update|package id)="|add package |Install-Package |#:package |nuget: ?)(A2A(?:\.AspNetCore)?)(?:[^\w.]|$)|"(A2A(?:\.AspNetCore)?)": \{\s*"type": "(?:Direct|Transitive)""#, Some((0, 3)), "A2A 1.0.0-preview1 or later"),
    sdk(r#"(?m)(?:^|"|add |dependencies\.)((?:agntcy-a2a(?:-\w+)?|a2a(?:-client|-server)?-lf))(?:["\]@]|\s|$)"#, None, ""),
];

/// What follows a package's name: the syntax that leads to its version, then a range or a variable.
static VERSION: Pattern = Pattern::new(concat!(
    r"^(?:\s*(?:<!--[^>]*-->|<(?:scope|type|classifier|optional)>[^<]*</\w+>))*",
    r#"(?:\s*@\s*git\+[^\s@]+@|(?:["']?\s*[:=]\s*\{[^{}]*?\b|["'\]]?[:,>]?\s*(?:extras = \[[^\]]*\],\s*)?["<-]*)"#,
    r#"(?:(?:[vV]ersion(?:Override)?|specifier|resolved)["']?\s*[:=> ]\s*["']?|version\.ref\s*=\s*"([\w.-]+))"#,
    r#"|["']?[ \t]*(?:[:=][ \t]*["']|:[ \t]?|@(?:npm:)?|\(|,[ \t]?)?)"#,
    r#"(?:\$[{(]?([\w.-]+)|([\[(]?(?:[ \t]*(?:[<>=~^!]|&[lg]t;)*[ \t]*v?\d+(?:\.[\w*-]+)*,?){1,2}))?"#,
));
static BOUND: Pattern = Pattern::new(r"(<=?|&lt;|!=)?\s*v?(\d+)(?:\.(\d+))?");
/// A version that a parent's POM or `gradle.properties` holds for other files.
/// Without `sdk` in the name it may be the protocol's, unless it ends as the Java SDK's releases do.
static JAVA_PROPERTY: Pattern = Pattern::new(concat!(
    r"(?m)(?:^\s*|<)(?:((?:io\.)?a2a(?:[.-]java|Java)?(?:[.-]sdk[.-]v|SdkV)ersion)\s*[>=]\s*\d",
    r"|(a2a(?:[.-]java)?(?:[.-]v|V)ersion)\s*[>=]\s*[\d.]+(?:Final|Alpha|Beta|CR))",
));
/// XML attributes come in any order.
static VERSION_BEFORE: Pattern = Pattern::new(r#"Version="([^"]+)"\s+(?:Include|Update)="$"#);
static ASSIGNMENT: Pattern = Pattern::new(r#"([\w.-]+)\s*[>=]\s*["']?(\d+\.\d+[\w.-]*)"#);
const JAVA: usize = 4;
const FARTHEST_VERSION: usize = 1000;

pub(super) struct Dependency {
    pub(super) name: Range<usize>,
    /// As written, if the file gives it.
    pub(super) version: Option<String>,
    pub(super) era: Option<Era>,
    pub(super) replacement: &'static str,
}

pub(super) fn dependencies(text: &str) -> Vec<Dependency> {
    let variables = std::cell::LazyCell::new(|| variables(text));
    let mut found = Vec::new();
    for sdk in &SDKS {
        for name in sdk.package.spans(text) {
            let after = &text.as_bytes()[name.end..text.len().min(name.end + FARTHEST_VERSION)];
            let version = VERSION.regex().captures(after).and_then(|found| {
                match found.get(1).or(found.get(2)) {
                    Some(variable) => variables.get(variable.as_bytes()).copied(),
                    None => found.get(3).map(|range| range.as_bytes()),
                }
            });
            let version = version.or_else(|| {
                let before = &text.as_bytes()[name.start.saturating_sub(100)..name.start];
                Some(VERSION_BEFORE.regex().captures(before)?.get(1)?.as_bytes())
            });
            found.push(sdk.dependency(name, version));
        }
    }
    for name in JAVA_PROPERTY.spans(text) {
        let version = variables.get(&text.as_bytes()[name.clone()]).copied();
        found.push(SDKS[JAVA].dependency(name, version));
    }
    found
}

fn variables(text: &str) -> std::collections::HashMap<&[u8], &[u8]> {
    let assignments = ASSIGNMENT.regex().captures_iter(text.as_bytes());
    assignments.map(|found| found.extract::<2>().1.into()).collect()
}

impl Dependency {
    pub(super) fn describe(&self, document: &Document) -> String {
        let tags = ["<groupId>", "</groupId>", "<artifactId>", "</artifactId>"];
        let name = document.excerpt(self.name.clone()).replace("> <", "><").replace("><", ">:<");
        let name = tags.iter().fold(name, |name, tag| name.replace(tag, ""));
        self.version.iter().fold(name, |name, version| format!("{name} {version}"))
    }
}

impl Sdk {
    fn dependency(&self, name: Range<usize>, version: Option<&[u8]>) -> Dependency {
        let era = match self.first_03 {
            None => Some(Era::Current),
            Some(first_03) => version.and_then(release).map(|release| match release {
                (1.., _) => Era::Current,
                _ if release >= first_03 => Era::Only03,
                _ => Era::Only02,
            }),
        };
        let version =
            version.map(|text| String::from_utf8_lossy(text).trim_matches([' ', ',']).to_owned());
        Dependency { name, version, era, replacement: self.replacement }
    }
}

/// The release that a range was written for: its floor, or else the last below its ceiling.
fn release(range: &[u8]) -> Option<(u32, u32)> {
    let mut ceiling = None;
    for bound in BOUND.regex().captures_iter(range) {
        let number = |group| str::from_utf8(bound.get(group)?.as_bytes()).ok()?.parse::<u32>().ok();
        let release = (number(2)?, number(3).unwrap_or(0));
        match (bound.get(1).map(|sign| sign.as_bytes()), release) {
            // A bare number after a name is a count or a date more often than a release.
            (None, _) if range.trim_ascii().iter().all(u8::is_ascii_digit) && range[0] == b' ' => {}
            (None, _) => return Some(release),
            (Some(b"!="), _) => {}
            (Some(b"<="), _) => ceiling = Some(release),
            (_, (major, 0)) => ceiling = Some((major.saturating_sub(1), u32::MAX)),
            (_, (major, minor)) => ceiling = Some((major, minor - 1)),
        }
    }
    ceiling
}
