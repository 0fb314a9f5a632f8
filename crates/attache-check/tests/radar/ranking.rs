use attache_check::radar;

use crate::{OLD_CALL, folder, project};

const CARD: &str = r#"{"name": "demo", "supportedInterfaces": [
  {"protocolBinding": "JSONRPC"}, {"protocolBinding": "GRPC"}, {"protocolBinding": "HTTP+JSON"}],
  "securitySchemes": {"key": {}}, "signatures": [{"protected": "e30"}]}"#;
const AGENT: &str = "from a2a.server import agent_execution, routes
class Echo(AgentExecutor):
    def execute(self): updater = TaskUpdater()
card = AgentCard(security_schemes={'key': key})
serve(create_jsonrpc_routes(handler), create_rest_routes(handler), GrpcHandler(handler))";
const CLIENT: &str = "requests.post(url, json={'method': 'message/send'})";
const FULL: [(&str, &str); 6] = [
    ("card.json", CARD),
    ("requirements.txt", "httpx\na2a-sdk==1.0.2"),
    ("agent.py", AGENT),
    ("MIGRATION.md", "# Migrating an A2A client\n`message/send` is now `SendMessage`."),
    (
        "tests/test_versions.py",
        "import a2a\nfor name in ['message/send', 'SendMessage']: call(name)",
    ),
    (".github/workflows/ci.yml", "steps:\n  - run: ./run_tck.py --sut a2a"),
];

#[test]
fn all_the_evidence_makes_100_and_each_item_has_its_place() {
    let project = project(&FULL);
    assert_eq!(project.score, 100, "{:#?}", project.evidence);
    for (kind, name, line) in [
        ("official-sdk", "agent.py", 1),
        ("card-signing", "card.json", 3),
        ("task-lifecycle", "agent.py", 3),
        ("migration-guide", "MIGRATION.md", 2),
        ("compatibility-tests", "test_versions.py", 2),
        ("conformance-results", "ci.yml", 2),
    ] {
        let item = project.evidence.iter().find(|item| item.kind == kind).unwrap();
        assert!(item.file.ends_with(name) && item.line == line, "{item:?}");
    }
}

#[test]
fn a_demo_that_only_shows_a_card_comes_after_any_that_works() {
    let folders = [
        folder(&[("main.c", "int main() {}")]),
        folder(&[
            ("card.json", CARD),
            ("requirements.txt", "a2a-sdk==1.0.2"),
            ("README.md", "This A2A demo has no `SendMessage` yet."),
        ]),
        folder(&[("call.py", CLIENT)]),
        folder(&FULL),
    ];
    let paths = folders.each_ref().map(|folder| folder.path().to_owned());
    let report = radar::survey(&paths).unwrap();
    let ranked: Vec<_> = report.projects.iter().rev().map(|project| &*project.path).collect();
    assert_eq!(ranked, paths.each_ref().map(|path| path.to_str().unwrap()));
    assert_eq!(report.projects[3].score, 0);
}

#[test]
fn promises_earn_nothing() {
    let readme = "A2A 1.0 with `GRPC`, AgentCardSignature, TaskUpdater and the a2a-sdk. TCK: soon.";
    let comment = "# A2A, to do: AgentCardSignature";
    let empty = "// A2A\ncard = { securitySchemes: undefined, security_schemes: {} }";
    let plain = project(&[("call.py", CLIENT)]);
    let loud =
        project(&[("call.py", CLIENT), ("README.md", readme), ("a.py", comment), ("a.ts", empty)]);
    assert_eq!(loud.score, plain.score);
}

#[cfg(unix)]
#[test]
fn a_files_name_stays_text_in_markdown() {
    let root = folder(&[("[a](b)|<i>\n.json", OLD_CALL)]);
    let page = radar::survey(&[root.path().into()]).unwrap().to_markdown();
    assert!(
        page.contains(r"\[a\](b)\|\<i\> .json:1 | 0.3 | message/send | SendMessage |"),
        "{page}"
    );
}
