//! What a project shows that it does, and the points for it.

use super::document::Document;
use super::pattern::Pattern;
use super::scan::{Hit, Scan};
use super::sdk::Dependency;
use super::{Evidence, File, Label, Status};

const OPERATIONS: &str = "operations";
const SDK: &str = "official-sdk";
const CONFORMANCE: &str = "conformance-results";

/// They add up to 100. `OPERATIONS` outweighs a point for each of the others, which is what a
/// project without it gets.
const WEIGHTS: [(&str, u32); 13] = [
    ("version-1.0", 20),
    (OPERATIONS, 15),
    (SDK, 10),
    ("binding-jsonrpc", 5),
    ("binding-http-json", 5),
    ("binding-grpc", 5),
    ("supported-interfaces", 5),
    ("card-signing", 7),
    ("authentication", 6),
    ("task-lifecycle", 7),
    ("migration-guide", 4),
    ("compatibility-tests", 5),
    (CONFORMANCE, 6),
];

/// These count in code only: a sentence that promises gRPC is no evidence of it.
#[rustfmt::skip]
static IN_CODE: [(&str, Pattern); 8] = [
    (OPERATIONS, Pattern::new(r"\b(?:AgentExecutor|DefaultRequestHandler|IAgentHandler|ITaskManager|MessageSendParams|SendMessageRequest|a2asrv\.NewHandler)\b|\.(?:send_message|[sS]endMessage)\w*\(|/message:s(?:end|tream)")),
    (SDK, Pattern::new(r"\bfrom a2a\.(?:client|server|types)\b|\bimport (?:io\.a2a|org\.a2aproject\.sdk)\.|\busing A2A;")),
    ("binding-jsonrpc", Pattern::new(r"«(?:JSONRPC|jsonrpc)«|TransportProtocol(?:\.|_)?(?i:jsonrpc)|(?i:json_?rpc_?(?:handler|transport|routes|router))|A2A(?:Starlette|FastAPI)Application|A2AExpressApp|\bMapA2A\b")),
    ("binding-http-json", Pattern::new(r"«HTTP\+JSON«|/message:s(?:end|tream)|(?i:\bhttp_json\b|\b(?:\w+_|new)?rest_?(?:handler|transport|routes|router))|A2ARESTFastAPIApplication|\bMapHttpA2A\b")),
    ("binding-grpc", Pattern::new(r"«GRPC«|\bA2AService(?:Stub|Servicer|Client|Server|Grpc)|\ba2agrpc\b|(?i:grpc_?(?:handler|transport))|a2a\.v1\.A2AService")),
    ("card-signing", Pattern::new(r"AgentCardSignature|«signatures«\s*:\s*\[\s*\{|(?i:(?:sign|verify|canonicalize)_?(?:agent_?)?card|card_?signer|signature_verifier)")),
    ("authentication", Pattern::new(r"\b([sS]ecurity_?[sS]chemes)«?\s*[:=(]\s*(?:[\[{]\s*[^\s\]}]|[^\[{nNu\s\d)])|\w+SecurityScheme\b|AuthInterceptor|\bAuthorization≔f?«?Bearer")),
    ("task-lifecycle", Pattern::new(r"\bTaskUpdater\b|TaskStatusUpdateEvent|TASK_STATE_(?:WORKING|INPUT_REQUIRED|CANCELL?ED)|TaskState(?:\.|::)?(?i:working|input_?required|canceled)|«(?:input-required|tasks/(?:get|cancel)|GetTask|CancelTask)«")),
];
/// A run of a conformance suite, or its report.
static CONFORMANCE_RUN: Pattern = Pattern::new(
    r"run_tck\b|a2aproject/a2a-tck|\battache check\b|«level«\s*:\s*«MUST«|(?i:\b(?:tck|conformance)\b[^\n]{0,60}\b\d+\s*(?:/\s*\d+|passed|%))",
);
static TEST_PATH: Pattern =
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
    let is_result = |span: &std::ops::Range<usize>| {
        let is_figure = document.text.as_bytes()[span.clone()].contains(&b' ');
        name.contains("workflows/") || is_figure || in_code(span.start)
    };
    let run = CONFORMANCE_RUN.spans(&document.text).find(is_result);
    dependency.into_iter().chain(code).chain(run.map(|span| sign(CONFORMANCE, span))).collect()
}

pub(super) fn gather(scans: &[Scan], files: &[File], version: Label) -> Vec<Evidence> {
    let mut sources: Vec<_> = scans.iter().zip(files).filter(|(s, _)| !s.name.is_empty()).collect();
    // Source makes a better witness than a test, and a test than prose.
    sources.sort_by_cached_key(|(scan, _)| {
        (scan.is_prose, TEST_PATH.is_in(&scan.name), scan.name.starts_with('.'))
    });
    let find = |&(kind, points): &(&'static str, u32)| {
        sources.iter().find_map(|(scan, file)| {
            let (line, text) = witness(kind, scan, file)?;
            Some(Evidence { kind, points, file: scan.path.clone(), line, text: text.into() })
        })
    };
    let mut evidence: Vec<_> = WEIGHTS.iter().filter_map(find).collect();
    let has = |kind| evidence.iter().any(|item| item.kind == kind);
    let (has_sdk, has_operations) = (has(SDK), has(OPERATIONS));
    if version == Label::None && !has_sdk {
        return Vec::new();
    }
    evidence.retain(|item| item.kind != "version-1.0" || version.has_current());
    if !has_operations {
        evidence.iter_mut().for_each(|item| item.points = 1);
    }
    evidence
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
        OPERATIONS => sign.or_else(|| hit(|hit| hit.is_code && hit.rule.starts_with("method-"))),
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
