//! A file's text as lines, each known to be code, prose or a heading.

use std::ops::Range;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::declarations::{Declarations, Role, is_data_file, is_types_file};
use super::pattern::Pattern;

const PROSE: [&str; 11] =
    ["md", "mdx", "markdown", "qmd", "rmd", "rst", "adoc", "txt", "html", "htm", "ipynb"];
const LONGEST_EXCERPT: usize = 100;
const LONGEST_COMMENT: usize = 1000;
static COMMENT: Pattern = Pattern::new(r"^\s*(?:#|//|/\*|\* )|\s(?:#|//) ");

pub(super) struct Document {
    pub(super) text: String,
    pub(super) lines: Vec<Line>,
    pub(super) is_prose: bool,
    /// JSON, YAML or the like.
    pub(super) is_data: bool,
}

pub(super) struct Line {
    span: Range<usize>,
    /// In the file as saved. A notebook's differs from the line's place in `text`.
    pub(super) number: usize,
    pub(super) kind: Kind,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Code,
    Prose,
    Heading(usize),
}

impl Document {
    /// `name` is in lower case.
    pub(super) fn new(name: &str, mut text: String) -> Self {
        if text.contains('\r') {
            text = text.replace("\r\n", "\n").replace('\r', "\n");
        }
        let name = name.rsplit('/').next().unwrap_or(name);
        let extension = name.rsplit_once('.').map(|(_, extension)| extension);
        let is_prose = match extension {
            Some("txt") => !name.contains("requirements") && !name.contains("constraints"),
            Some(extension) => PROSE.contains(&extension),
            None => matches!(name, "readme" | "changelog" | "changes"),
        };
        let cells = (extension == Some("ipynb")).then(|| notebook(&text)).flatten();
        let (text, numbers) = cells.unwrap_or((text, Vec::new()));
        // Only Markdown says plainly where code is.
        let has_fences = text.contains("```") || text.contains("~~~");
        let (mut start, mut fence) = (0, None);
        let (is_data, only_types) = (is_data_file(name), is_types_file(name, &text));
        let mut declarations = Declarations::default();
        let lines = text.split('\n').enumerate().map(|(index, line)| {
            let span = start..start + line.len();
            start = span.end + 1;
            let kind = if is_prose { kind_of(line, has_fences, &mut fence) } else { Kind::Code };
            if kind != Kind::Code {
                declarations = Declarations::default();
            }
            let role = match () {
                () if only_types => Role::Declaration,
                () if is_data || kind != Kind::Code => Role::Runs,
                () => declarations.next(line),
            };
            let number = numbers.get(index).copied().unwrap_or(index + 1);
            Line { span, number, kind, role }
        });
        Self { lines: lines.collect(), text, is_prose, is_data }
    }

    /// The index in `lines` of the line that holds this byte.
    pub(super) fn line_at(&self, offset: usize) -> usize {
        self.lines.partition_point(|line| line.span.start <= offset) - 1
    }

    pub(super) fn line_text(&self, index: usize) -> &str {
        &self.text[self.lines[index].span.clone()]
    }

    /// Whether this byte is in a comment, as most languages write one.
    pub(super) fn is_comment(&self, offset: usize) -> bool {
        let line = &self.lines[self.line_at(offset)];
        let before = &self.text.as_bytes()[line.span.start..offset];
        // A minified file has one long line, and no comments.
        line.kind == Kind::Code
            && (line.role == Role::Docstring
                || before.len() <= LONGEST_COMMENT && COMMENT.regex().is_match(before))
    }

    /// Whether this byte is in code, and not in a sentence or a comment.
    pub(super) fn is_code(&self, offset: usize) -> bool {
        self.lines[self.line_at(offset)].kind == Kind::Code && !self.is_comment(offset)
    }

    /// Whether this byte is in code that does something, and not in data, a type or an import.
    pub(super) fn runs(&self, offset: usize) -> bool {
        !self.is_data && self.lines[self.line_at(offset)].role == Role::Runs && self.is_code(offset)
    }

    /// Short, and on one line.
    pub(super) fn excerpt(&self, span: Range<usize>) -> String {
        let text = String::from_utf8_lossy(&self.text.as_bytes()[span]);
        let words =
            text.split_whitespace().flat_map(|word| std::iter::once(' ').chain(word.chars()));
        words.skip(1).take(LONGEST_EXCERPT).collect()
    }
}

fn kind_of<'a>(line: &'a str, has_fences: bool, open: &mut Option<&'a str>) -> Kind {
    let bare = line.trim_start_matches([' ', '\t', '>']);
    let run = |sign| &bare[..bare.len() - bare.trim_start_matches(sign).len()];
    let fence = [run('`'), run('~')].into_iter().find(|run| run.len() >= 3);
    match (*open, fence) {
        (Some(opened), Some(fence)) if fence.starts_with(opened) => *open = None,
        (Some(_), _) => {}
        (None, Some(fence)) if !bare[fence.len()..].contains('`') => *open = Some(fence),
        _ if !has_fences && line.starts_with("   ") => {}
        _ if line.starts_with('#') => return Kind::Heading(run('#').len()),
        _ => return Kind::Prose,
    }
    Kind::Code
}

/// A notebook's cells as Markdown, without their outputs, and each line's number in the JSON.
fn notebook(json: &str) -> Option<(String, Vec<usize>)> {
    #[derive(Deserialize)]
    struct Notebook<'a> {
        #[serde(borrow)]
        cells: Vec<Cell<'a>>,
    }
    #[derive(Deserialize)]
    struct Cell<'a> {
        cell_type: String,
        #[serde(borrow)]
        source: &'a RawValue,
    }

    let (mut lines, mut numbers) = (Vec::new(), Vec::new());
    let (mut counted, mut number) = (0, 1);
    for Cell { cell_type, source } in serde_json::from_str::<Notebook>(json).ok()?.cells {
        let border = if cell_type == "code" { "````" } else { "" };
        let mut add = |text: &str, number| {
            for line in text.lines().chain(text.is_empty().then_some("")) {
                lines.push(line.to_owned());
                numbers.push(number);
            }
        };
        add(border, number);
        for piece in serde_json::from_str(source.get()).unwrap_or_else(|_| vec![source]) {
            let offset = piece.get().as_ptr().addr() - json.as_ptr().addr();
            number += json.get(counted..offset)?.matches('\n').count();
            counted = offset;
            add(&serde_json::from_str::<String>(piece.get()).ok()?, number);
        }
        add(border, number);
    }
    Some((lines.join("\n"), numbers))
}
