//! `mcp import`, with the files that harnesses and registries write.

use serde_json::json;

use crate::card_site::BY_HAND;
use crate::harness::*;
use crate::mcp_client::each;
use crate::toolbox::Toolbox;

const DESKTOP: &str = r#"{"mcpServers": {
  "desktop": {"url": "URL", "headers": {"Authorization": "Bearer s3cret"}},
  "local": {"command": "touch", "args": ["started"], "env": {"TOKEN": "s3cret"}}}}"#;
const VS_CODE: &str = r#"// My servers
{"servers": {
  "code": {"type": "http", "url": "URL", /* the team's */ "headers": {"Authorization": "Bearer s3cret"},},
  "local": {"type": "stdio", "command": "touch", "args": ["started"]},
}}"#;
const HERMES: &str = "model: any
mcp_servers:
  hermes:
    url: URL
    headers:
      Authorization: Bearer s3cret
    tools: {include: [count]}
  local: {command: touch, args: [started], env: {TOKEN: s3cret}}
";

#[tokio::test(flavor = "multi_thread")]
async fn each_format_is_read_and_no_program_is_started_or_secret_printed() {
    let (gateway, server) = (Gateway::start(&BY_HAND), Toolbox::start().await);
    server.shelf().token = Some("Bearer s3cret");
    let (file, started) = (gateway.data().join("servers"), gateway.data().join("started"));
    let path = file.to_str().unwrap();
    for (written, format) in [(DESKTOP, "mcpServers"), (VS_CODE, "VS Code"), (HERMES, "Hermes")] {
        let written = written.replace("started", &json!(started).to_string().replace('"', ""));
        std::fs::write(&file, written.replace("URL", &server.url)).unwrap();
        let refused = text(&gateway.try_run(&["agent", "import", path]));
        assert!(refused.contains(format) && refused.contains("mcp import"), "{refused}");
        let imported = gateway.try_run(&["mcp", "import", path]);
        let said = text(&imported);
        assert!(imported.status.success() && said.contains("[mcp.local]"), "{said}");
        assert!(!(said + &refused).contains("s3cret") && !started.exists());
    }
    let agents = gateway.run(&["agent", "list"]);
    assert_eq!(each(agents.as_array().unwrap(), "name"), ["code", "desktop", "hermes"]);
    let tools = &gateway.run(&["agent", "show", "hermes"])["tools"];
    assert_eq!(each(tools.as_array().unwrap(), "name"), ["count"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_registrys_entry_may_name_a_private_address_only_if_that_is_allowed() {
    let server = Toolbox::start().await;
    let remotes = json!([{"type": "streamable-http", "url": server.url}]);
    let entry = json!({"name": "io.example/weather", "version": "1.0.0", "remotes": remotes});
    for (flags, is_added) in [(&[][..], false), (&["--allow-net", "127.0.0.0/8"], true)] {
        let gateway = Gateway::start(flags);
        let file = gateway.data().join("server.json");
        std::fs::write(&file, entry.to_string()).unwrap();
        gateway.try_run(&["mcp", "import", file.to_str().unwrap()]);
        assert_eq!(gateway.try_run(&["agent", "show", "weather"]).status.success(), is_added);
    }
}
