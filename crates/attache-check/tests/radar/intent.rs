use attache_check::radar::{Label, Status};

use crate::{NEW_CALL, OLD_CALL, file, project};

#[track_caller]
fn assert_status(expected: Status, name: &str, texts: &[&str]) {
    for text in texts {
        let block = |call| format!("\n```json\n{call}\n```\n");
        let text = text.replace("{old}", &block(OLD_CALL)).replace("{new}", &block(NEW_CALL));
        let file = file(name, &text);
        assert_eq!(file.status, Some(expected), "{text}\n{file:#?}");
    }
}

#[test]
fn a_tutorial_that_claims_1_0_and_teaches_0_3_is_called_out() {
    let texts = [
        "# Build an agent with A2A v1.0\n{old}",
        "# A2A 协议 1.0 入门教程\n本教程完全兼容最新版本。{old}",
        "本文基于1.0版的A2A协议。{old}",
        "# Agents\nThis follows version 1.0 of the A2A protocol.{old}",
        "# Migrate to A2A 1.0\n{old}",
        "# A2A 1.0\nList your `supportedInterfaces`.\n## Send\n{old}",
        "# A2A 1.0\n## First call\n{new}\n## Second call\n{old}",
        "# A2A 1.0 vs MCP\nSend `A2A-Version: 1.0`.{old}",
        "# A2A 1.0 与 MCP 的区别\n请求头是 `A2A-Version: 1.0`。{old}",
        "# A2A 1.0\nList your `supportedInterfaces`.\n## Upgrade your agent with tools\n{old}",
        "# A2A 1.0\nList your `supportedInterfaces`.\nSet the temperature to 0.3, and send:{old}",
        "# A2A 1.0\nList your `supportedInterfaces`.\nAsk how old the user is:{old}",
        "# A2A 1.0\nIt replaces v0.3.\n## Send\nSend this:{old}",
    ];
    assert_status(Status::Misleading, "guide.md", &texts);
    let file = file("guide.md", format!("Hello\n\nFor A2A 1.0:\n{OLD_CALL}"));
    assert_eq!(file.call_out(), Some((3, "claims 1.0 but teaches 0.3".into())));
}

#[test]
fn an_honest_old_tutorial_is_only_outdated() {
    let texts = [
        "# A2A 0.3 tutorial\n{old}",
        "This is for A2A v0.3, not for A2A 1.0.\n\n# Send\n{old}",
        "# A2A\n```\nAgentCard(name='A2A demo', version='1.0.0')\n```\n{old}",
        "# My A2A agent\nIt needs Python 3.11.0.{old}",
    ];
    assert_status(Status::Outdated, "guide.md", &texts);
}

#[test]
fn migration_guides_are_not_called_out() {
    let texts = [
        "# Migrating to A2A 1.0\nWas:{old}\nIs:{new}",
        "# Upgrading to A2A 1.0\nWas:{old}\nIs:{new}",
        "# A2A 1.0 迁移指南\n{old}{new}",
        "# A2A 1.0\n| `message/send` | `SendMessage` |\n| `tasks/get` | `GetTask` |",
        "# A2A 1.0'a geçiş\n0.3 sürümünde:{old}\nŞimdi:{new}",
        "# A2A 1.0\n{new}\n`tasks/resubscribe` was renamed.",
        "# A2A 1.0\n{new}\n## Legacy clients\nThey stream so:\n\nWith `message/stream`.",
    ];
    assert_status(Status::Migration, "guide.md", &texts);
    assert_status(Status::Migration, "CHANGELOG.md", &["A2A: add `tasks/resubscribe`"]);
}

#[test]
fn a_remark_excuses_only_what_it_is_about() {
    let text = format!("# A2A 1.0\n{NEW_CALL}\n## Legacy\n`message/stream`\n## Poll\n`tasks/get`");
    let file = file("guide.md", text);
    assert_eq!(file.outdated_markers().map(|m| &*m.text).collect::<Vec<_>>(), ["tasks/get"]);
}

#[test]
fn compatibility_layers_are_not_called_out() {
    let texts = [
        "# A2A\nNAMES = {'message/send': 'SendMessage', 'tasks/get': 'GetTask'}",
        "# A2A\nif method == 'SendMessage':\n  new()\nelif method == 'message/send':\n  other()",
        "AgentCard(supported_interfaces=all,\n  preferred_transport='JSONRPC')",
        "A = '.well-known/agent-card.json'\nB = '.well-known/agent.json'\ncard.supported_interfaces",
    ];
    assert_status(Status::Compatibility, "agent.py", &texts);
    let layered = project(&[("src/compat/calls.json", OLD_CALL), ("src/calls.json", NEW_CALL)]);
    assert_eq!((layered.version, layered.outdated_files().count()), (Label::V1, 0));
    assert_eq!(project(&[("src/compat/calls.json", OLD_CALL)]).outdated_files().count(), 1);
}

#[test]
fn a_readme_answers_for_the_code() {
    let readme = ("README.md", "Supports A2A 1.0.");
    assert_eq!(project(&[readme, ("a.json", OLD_CALL)]).files[0].status, Some(Status::Misleading));
    assert_eq!(project(&[readme, ("a.json", NEW_CALL)]).files[0].status, None);
}
