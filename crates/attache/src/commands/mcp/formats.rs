//! Reads the MCP servers out of the settings of a harness, or out of a registry's `server.json`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::failure::Failure;

/// Where each harness keeps its servers, by a JSON pointer.
const PLACES: [(&str, &str); 4] = [
    ("/mcpServers", "an `mcpServers` file, as Claude Desktop and Cursor have"),
    ("/servers", "a list of MCP servers for VS Code"),
    ("/mcp/servers", "a list of MCP servers for VS Code"),
    ("/mcp_servers", "a Hermes `config.yaml`"),
];

#[derive(Default)]
pub(super) struct Server {
    pub(super) name: String,
    pub(super) url: Option<String>,
    /// A value that the file leaves for its user to give is `None`.
    pub(super) headers: BTreeMap<String, Option<String>>,
    pub(super) command: Vec<String>,
    pub(super) variables: Vec<String>,
    pub(super) folder: Option<String>,
    pub(super) tools: Vec<String>,
    pub(super) excludes_tools: bool,
    /// What else the file turns off, and attache cannot.
    pub(super) withheld: Option<&'static str>,
    pub(super) env_file: Option<String>,
    pub(super) is_disabled: bool,
    /// A stranger wrote it, and not the operator.
    pub(super) is_published: bool,
}

/// JSON with or without comments, or YAML. No error quotes the text, which may hold secrets.
fn parse(text: &str) -> Result<Value, String> {
    if text.trim_start().starts_with(['{', '/']) {
        let parsed = jsonc_parser::parse_to_serde_value::<Value>(text, &Default::default());
        return parsed
            .map_err(|error| format!("it is not valid JSON, at line {}", error.line_display()));
    }
    let line = |error: serde_yaml_ng::Error| error.location().map_or(1, |place| place.line());
    let read = || {
        let mut yaml: serde_yaml_ng::Value = serde_yaml_ng::from_str(text)?;
        yaml.apply_merge()?;
        serde_json::to_value(yaml).map_err(serde::de::Error::custom)
    };
    read().map_err(|error| format!("it is neither JSON nor valid YAML, at line {}", line(error)))
}

/// Hermes reads YAML 1.1, which has more words for true and false.
fn flag(value: &Value) -> Option<bool> {
    match &*text(value)?.to_lowercase() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// A registry's API wraps the document.
fn published(file: &Value) -> Option<&Value> {
    let server = file.get("server").unwrap_or(file);
    (server["name"].is_string() && (server["remotes"].is_array() || server["packages"].is_array()))
        .then_some(server)
}

/// The format in words, if the text is one that `mcp import` reads.
pub(in crate::commands) fn format_of_servers(text: &str) -> Option<&'static str> {
    let file = parse(text).ok()?;
    let of_harness =
        PLACES.iter().find(|(place, _)| file.pointer(place).is_some_and(Value::is_object));
    of_harness
        .map(|(_, format)| *format)
        .or(published(&file).map(|_| "the `server.json` of an MCP registry"))
}

pub(super) fn read(text: &str, file_name: &str) -> Result<Vec<Server>, Failure> {
    let unusable =
        |cause: String| Failure::usage(format!("{file_name} cannot be imported: {cause}"));
    let file = parse(text).map_err(unusable)?;
    if let Some(servers) = PLACES.iter().find_map(|(place, _)| file.pointer(place)?.as_object()) {
        return Ok(servers.iter().map(|(name, entry)| of_harness(name, entry)).collect());
    }
    let none = || {
        unusable(
            "it has no `mcpServers`, `servers` or `mcp_servers`, and is no `server.json`".into(),
        )
    };
    published(&file)
        .map(|it| vec![of_registry(it)])
        .ok_or_else(|| none().hint("for A2A agents, use `attache agent import`"))
}

/// YAML reads an unquoted `8080` as a number.
fn text(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(Into::into)
        .or_else(|| (value.is_number() || value.is_boolean()).then(|| value.to_string()))
}

fn items(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(if value.is_null() { &[] } else { std::slice::from_ref(value) }, Vec::as_slice)
}

fn of_harness(name: &str, entry: &Value) -> Server {
    let pairs = |key: &str| entry[key].as_object().into_iter().flatten();
    let included =
        entry["tools"].as_array().map_or(items(&entry["tools"]["include"]), Vec::as_slice);
    let excluded = [&entry["tools"]["exclude"], &entry["disabledTools"], &entry["excludeTools"]];
    let excluded = Vec::from_iter(excluded.into_iter().flat_map(items).filter_map(text));
    Server {
        name: name.into(),
        url: text(&entry["url"]).or_else(|| text(&entry["serverUrl"])),
        headers: pairs("headers").map(|(name, value)| (name.clone(), text(value))).collect(),
        command: items(&entry["command"])
            .iter()
            .chain(items(&entry["args"]))
            .filter_map(text)
            .collect(),
        variables: pairs("env").map(|(name, _)| name.clone()).collect(),
        folder: text(&entry["cwd"]),
        tools: included.iter().filter_map(text).filter(|name| !excluded.contains(name)).collect(),
        excludes_tools: !excluded.is_empty(),
        withheld: ["resources", "prompts"]
            .into_iter()
            .find(|key| flag(&entry["tools"][key]) == Some(false)),
        env_file: text(&entry["envFile"]),
        is_disabled: flag(&entry["disabled"]) == Some(true)
            || flag(&entry["enabled"]) == Some(false),
        is_published: false,
    }
}

fn of_registry(server: &Value) -> Server {
    let name =
        server["name"].as_str().and_then(|name| name.rsplit('/').next()).unwrap_or_default().into();
    let mut found = Server { name, is_published: true, ..Server::default() };
    let of_type =
        |kind: &str| items(&server["remotes"]).iter().find(|remote| remote["type"] == kind);
    let value_of = |it: &Value| text(&it["value"]).or_else(|| text(&it["default"]));
    if let Some(remote) = of_type("streamable-http").or_else(|| of_type("sse")) {
        let needed = items(&remote["headers"])
            .iter()
            .filter(|it| it["isRequired"] == true || value_of(it).is_some());
        found.headers = needed
            .filter_map(|it| {
                Some((text(&it["name"])?, value_of(it).filter(|value| !value.contains('{'))))
            })
            .collect();
        found.url = text(&remote["url"]);
    } else if let Some((package, start)) =
        items(&server["packages"]).iter().find_map(|it| Some((it, launcher(it)?)))
    {
        let needed = items(&package["packageArguments"])
            .iter()
            .filter(|it| it["isRequired"] == true || value_of(it).is_some());
        let arguments = needed.flat_map(|it| {
            text(&it["name"]).into_iter().chain([value_of(it).unwrap_or("<fill in>".into())])
        });
        found.command = start.into_iter().chain(arguments).collect();
        found.variables = items(&package["environmentVariables"])
            .iter()
            .filter_map(|it| text(&it["name"]))
            .collect();
    }
    found
}

/// The words that start a package which speaks on standard input and output.
fn launcher(package: &Value) -> Option<Vec<String>> {
    let name = text(&package["identifier"])
        .filter(|_| package["transport"]["type"].as_str().is_none_or(|it| it == "stdio"))?;
    let versioned =
        text(&package["version"]).map_or(name.clone(), |version| format!("{name}@{version}"));
    let variables =
        items(&package["environmentVariables"]).iter().filter_map(|it| text(&it["name"]));
    Some(match package["registryType"].as_str()? {
        "npm" => vec!["npx".into(), "-y".into(), versioned],
        "pypi" => vec!["uvx".into(), versioned],
        "nuget" => vec!["dnx".into(), versioned, "--yes".into()],
        "oci" => ["docker", "run", "-i", "--rm"]
            .map(Into::into)
            .into_iter()
            .chain(variables.flat_map(|it| ["-e".into(), it]))
            .chain([name])
            .collect(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_way_of_writing_a_limit_is_overlooked() {
        let yaml = "base: &base {tools: {include: [read]}}
mcp_servers:
  merged: {<<: *base, url: u}
  off: {url: u, enabled: no}
  listed: {url: u, tools: [read, drop], disabledTools: [drop]}
  bare: {url: u, tools: {prompts: false}}";
        let servers = super::read(yaml, "config.yaml").ok().unwrap();
        let find = |name: &str| servers.iter().find(|it| it.name == name).unwrap();
        assert!(find("merged").tools == ["read"] && find("listed").tools == ["read"]);
        assert!(find("off").is_disabled && find("bare").withheld == Some("prompts"));
    }
}
