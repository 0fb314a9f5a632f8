//! What a project shows that it does, and the points for it.

use super::document::Document;
use super::pattern::Pattern;
use super::scan::{Hit, Scan};
use super::sdk::Dependency;
use super::usage::{LANGGRAPH, Use, Via};
use super::{Evidence, File, Label, Status};

const OPERATIONS: &str = "operations";
const SDK: &str = "official-sdk";
const JSONRPC: &str = "binding-jsonrpc";
const SIGNING: &str = "card-signing";
const LIFECYCLE: &str = "task-lifecycle";
const CONFORMANCE: &str = "conformance-results";

/// A kind of evidence.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub(super) name: &'static str,
    /// Of its column in the summary.
    pub(super) heading: &'static str,
    points: u32,
}

const fn kind(name: &'static str, heading: &'static str, points: u32) -> Kind {
    Kind { name, heading, points }
}

/// They add up to 100. `OPERATIONS` outweighs a point for each of the others, which is what a
/// project without it gets.
pub(super) const KINDS: [Kind; 13] = [
    kind(OPERATIONS, "OPS", 30),
    kind("version-1.0", "1.0", 15),
    kind(SDK, "SDK", 8),
    kind(JSONRPC, "RPC", 4),
    kind("binding-http-json", "REST", 4),
    kind("binding-grpc", "GRPC", 4),
    kind("supported-interfaces", "IFACE", 3),
    kind(SIGNING, "SIGN", 7),
    kind("authentication", "AUTH", 6),
    kind(LIFECYCLE, "TASK", 7),
    kind("migration-guide", "MIGR", 3),
    kind("compatibility-tests", "COMPAT", 4),
    kind(CONFORMANCE, "TCK", 5),
];

/// These count only in code that runs: a sentence, a type or a card that names gRPC does not serve it.
#[rustfmt::skip]
static IN_RUNNING_CODE: [(&str, Pattern); 6] = [
    (JSONRPC, Pattern::new(r"\bjsonrpc≔«2\.0|(?i:json_?rpc_?(?:handler|transport|routes|router))|A2A(?:Starlette|FastAPI)Application|A2AExpressApp|\bMapA2A\b")),
    ("binding-http-json", Pattern::new(r"/message:s(?:end|tream)|(?i:\b(?:\w+_|new)?rest_?(?:handler|transport|routes|router))|A2ARESTFastAPIApplication|\bMapHttpA2A\b")),
    ("binding-grpc", Pattern::new(r"\bA2AService(?:Stub|Servicer|Client|Server|Grpc)|\ba2agrpc\.|(?i:grpc_?(?:handler|transport))")),
    (SIGNING, Pattern::new(r"(?i:(?:sign|verify|canonicalize)_?(?:agent_?)?card|card_?signer|signature_verifier)\w*\(")),
    ("authentication", Pattern::new(r"\b([sS]ecurity_?[sS]chemes)«?\s*[:=(]\s*(?:[\[{]\s*[^\s\]}]|[^\[{nNu\s\d)])|\w+SecurityScheme\s*[({.]|AuthInterceptor|\bAuthorization≔f?«?Bearer")),
    (LIFECYCLE, Pattern::new(r"\bTaskUpdater\b|TaskStatusUpdateEvent\s*[({.=]|TASK_STATE_(?:WORKING|INPUT_REQUIRED|CANCELL?ED)|TaskState(?:\.|::)?(?i:working|input_?required|canceled)|«(?:input-required|tasks/(?:get|cancel)|GetTask|CancelTask)«")),
];
/// These count in any code or data, since an import brings the SDK in and a signature was made.
#[rustfmt::skip]
static IN_CODE: [(&str, Pattern); 2] = [
    (SDK, Pattern::new(r"\bfrom a2a\.(?:client|server|types)\b|\bimport (?:io\.a2a|org\.a2aproject\.sdk)\.|\busing A2A;")),
    (SIGNING, Pattern::new(r"«signatures«\s*:\s*\[\s*\{\s*«(?:protected|signature|header)«\s*:\s*(?:\{|«)")),
];
/// A run of a conformance suite, or its report.
static CONFORMANCE_RUN: Pattern = Pattern::new(
    r"run_tck\b|a2aproject/a2a-tck|\battache check\b|«level«\s*:\s*«MUST«|(?i:\b(?:tck|conformance)\b[^\n]{0,60}\b\d+\s*(?:/\s*\d+|passed|%))",
);
pub(super) static TEST_PATH: Pattern =
    Pattern::new(r"(?:^|[/._-])(?:tests?|e2e|itk|tck)[/._-]|tests?\.\w+$|\.spec\.");
static INTEROP_PATH: Pattern = Pattern::new(r"compat|interop|cross.?(?:version|sdk)|(?:^|/)itk/");

/// One place in a file that is evidence of one kind.
pub(super) struct Sign {
    kind: &'static str,
    line: usize,
    text: String,
}

pub(super) fn signs(document: &Document, name: &str, dependencies: &[Dependency]) -> Vec<Sign> {
    let line = |offset| &document.lines[document.line_at(offset)];
    let in_code = |offset| document.is_code(offset);
    let sign = |kind, span: std::ops::Range<usize>| Sign {
        kind,
        line: line(span.start).number,
        text: document.excerpt(span),
    };
    let dependency = dependencies.iter().find(|dependency| in_code(dependency.name.start));
    let dependency = dependency
        .map(|found| Sign { text: found.describe(document), ..sign(SDK, found.name.clone()) });
    let code = IN_CODE.iter().filter_map(|(kind, pattern)| {
        Some(sign(kind, pattern.spans(&document.text).find(|span| in_code(span.start))?))
    });
    let running = IN_RUNNING_CODE.iter().filter_map(|(kind, pattern)| {
        Some(sign(kind, pattern.spans(&document.text).find(|span| document.runs(span.start))?))
    });
    let is_result = |span: &std::ops::Range<usize>| {
        let is_figure = document.text.as_bytes()[span.clone()].contains(&b' ');
        name.contains("workflows/") || is_figure || in_code(span.start)
    };
    let run = CONFORMANCE_RUN.spans(&document.text).find(is_result);
    let run = run.map(|span| sign(CONFORMANCE, span));
    dependency.into_iter().chain(code).chain(running).chain(run).collect()
}

/// Source makes a better witness than a test, and a test than prose.
fn rank(scan: &Scan) -> impl Ord + use<> {
    (scan.is_prose, TEST_PATH.is_in(&scan.name), scan.name.starts_with('.'))
}

/// The places where the project serves or calls A2A, the best witness first.
pub(super) fn uses(scans: &[Scan]) -> Vec<(&Scan, &Use)> {
    let names_method = |scan: &Scan| {
        let is_method = |hit: &Hit| hit.rule.starts_with("method-") || hit.rule == "rest-path";
        !scan.is_data && scan.hits.iter().any(|hit| hit.is_code && is_method(hit))
    };
    // Source may keep the names of the methods in one file and its HTTP in another.
    let source_names_method = scans.iter().any(|scan| !scan.is_prose && names_method(scan));
    let is_a2a = |scan: &Scan| if scan.is_prose { names_method(scan) } else { source_names_method };
    let all = scans.iter().flat_map(|scan| scan.uses.iter().map(move |found| (scan, found)));
    let uses_langgraph = scans.iter().any(|scan| scan.has_langgraph_endpoint);
    let mut all: Vec<_> =
        all.filter(|(_, found)| found.via != LANGGRAPH || uses_langgraph).collect();
    // Beside a library, an HTTP route or request is more often the project's own API or page.
    let has_library = all.iter().any(|(scan, found)| {
        !scan.is_prose && !TEST_PATH.is_in(&scan.name) && found.via != Via::Http
    });
    all.retain(|(scan, found)| {
        found.via != Via::Http || if has_library { names_method(scan) } else { is_a2a(scan) }
    });
    all.sort_by_cached_key(|(scan, found)| (rank(scan), found.via == Via::Http));
    all
}

pub(super) fn gather(
    scans: &[Scan],
    files: &[File],
    uses: &[(&Scan, &Use)],
    version: Label,
) -> Vec<Evidence> {
    let mut sources: Vec<_> = scans.iter().zip(files).filter(|(s, _)| !s.name.is_empty()).collect();
    sources.sort_by_cached_key(|(scan, _)| rank(scan));
    let find = |&Kind { name: kind, points, .. }: &Kind| {
        let item = |scan: &Scan, line, text| Evidence {
            kind,
            points,
            file: scan.path.clone(),
            line,
            text,
        };
        let shown = sources.iter().find_map(|(scan, file)| {
            let (line, text) = witness(kind, scan, file)?;
            Some(item(scan, line, text.into()))
        });
        shown.or_else(|| {
            let (scan, found) = uses.iter().find(|(_, found)| provides(found.via, kind))?;
            let text = found
                .framework()
                .iter()
                .fold(found.text.clone(), |text, name| format!("{name}: {text}"));
            Some(item(scan, found.line, text))
        })
    };
    let mut evidence: Vec<_> = KINDS.iter().filter_map(find).collect();
    if version == Label::None && uses.is_empty() && !evidence.iter().any(|item| item.kind == SDK) {
        return Vec::new();
    }
    evidence.retain(|item| item.kind != "version-1.0" || version.has_current());
    if uses.is_empty() {
        evidence.iter_mut().for_each(|item| item.points = 1);
    }
    evidence
}

/// Whether a use is evidence of `kind`. One line of a framework does what takes others many.
fn provides(via: Via, kind: &str) -> bool {
    match via {
        Via::Framework(_) => [OPERATIONS, SDK, JSONRPC, LIFECYCLE].contains(&kind),
        Via::IndependentFramework(_) => [OPERATIONS, JSONRPC, LIFECYCLE].contains(&kind),
        Via::Library | Via::Http => kind == OPERATIONS,
    }
}

fn witness<'a>(kind: &str, scan: &'a Scan, file: &File) -> Option<(usize, &'a str)> {
    let hit = |wanted: fn(&Hit) -> bool| {
        scan.hits.iter().find(|hit| wanted(hit)).map(|hit| (hit.line, &*hit.text))
    };
    let sign =
        scan.signs.iter().find(|sign| sign.kind == kind).map(|sign| (sign.line, &*sign.text));
    match kind {
        "version-1.0" => hit(|hit| !hit.is_old()).filter(|_| !file.is_outdated()),
        "supported-interfaces" => hit(|hit| hit.rule == "card-interfaces" && !hit.is_old()),
        "migration-guide" => {
            let is_guide = file.status == Some(Status::Migration)
                && file.version == Label::Mixed
                && !scan.name.contains("change")
                && (scan.framing.title_says_migration
                    || scan.hits.iter().filter(|hit| hit.is_old()).count() >= 3);
            hit(Hit::is_old).filter(|_| is_guide)
        }
        "compatibility-tests" if !scan.is_prose && TEST_PATH.is_in(&scan.name) => {
            let has_both = file.version == Label::Mixed && !file.is_outdated();
            hit(|_| true).filter(|_| has_both || INTEROP_PATH.is_in(&scan.name))
        }
        _ => sign,
    }
}
