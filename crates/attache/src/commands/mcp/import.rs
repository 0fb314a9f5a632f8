//! `mcp import`: registers the servers that a harness's settings name. It starts no program.

use std::path::PathBuf;

use attache_gateway::{AgentBody, AgentKind};
use serde_json::json;

use super::formats::{self, Server};
use crate::admin::Admin;
use crate::commands::agent::import::{Candidate, Fate, add_all};
use crate::failure::Failure;
use crate::input::read_text;
use crate::output::Output;

/// Register the servers in a file of Claude Desktop, Cursor, VS Code or Hermes, or in a registry's server.json
#[derive(clap::Args)]
#[command(after_help = "Example:\n  attache mcp import .vscode/mcp.json --dry-run")]
pub(super) struct Args {
    /// The file; a stdio server in it is printed as a block for the settings file, and not started
    file: PathBuf,
    /// Read and check each server as the real run would, and add nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run(args: Args, admin: &Admin, out: Output) -> Result<(), Failure> {
    let servers = formats::read(&read_text(&args.file)?, &args.file.display().to_string())?;
    admin.list::<serde_json::Value>(&["agents"], &json!({}), 1).await?;
    let blocks = Vec::from_iter(
        servers
            .iter()
            .filter(|it| it.url.is_none() && !it.command.is_empty() && !it.is_disabled)
            .map(settings_block),
    );
    let candidate = |server: Server| Candidate {
        source: server.name.clone(),
        name: Some(plain_name(&server.name)),
        spec: spec_of(server),
    };
    add_all(
        servers.into_iter().map(candidate).collect(),
        &blocks.join("\n"),
        args.dry_run,
        admin,
        out,
    )
    .await
}

fn plain_name(given: &str) -> String {
    let words =
        given.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').flat_map(|it| it.split("__"));
    let name =
        Vec::from_iter(words.map(|it| it.trim_matches('_')).filter(|it| !it.is_empty())).join("-");
    if name.is_empty() { "server".into() } else { format!("{name:.60}") }
}

fn spec_of(server: Server) -> Result<AgentBody, (Fate, String)> {
    let skipped = |why: &str| Err((Fate::Skipped, why.into()));
    let url = match &server.url {
        _ if server.is_disabled => return skipped("the file has it disabled"),
        None if server.command.is_empty() => {
            return Err((
                Fate::Failed,
                "it has neither a URL nor a command that attache can use".into(),
            ));
        }
        None => return skipped("it is a stdio server, which only the settings file can declare"),
        // Offering them all would be more than the file allows.
        Some(_) if server.excludes_tools && server.tools.is_empty() => {
            return Err((Fate::Failed, "it excludes some tools; use `attache mcp add URL`, and name the others with --tool".into()));
        }
        Some(_) if let Some(list) = server.withheld => {
            return Err((
                Fate::Failed,
                format!(
                    "it turns off the server's {list}, which attache would offer; use `attache mcp add URL`, and hide them with --extended-skill"
                ),
            ));
        }
        Some(url) => url,
    };
    let by_hand = |what: String| {
        (Fate::Failed, format!("{what}; or use `attache mcp add URL --header 'NAME: VALUE'`"))
    };
    let filled = |text: &str| {
        if server.is_published {
            Ok(text.into())
        } else {
            with_variables(text, |name| std::env::var(name).ok())
        }
    };
    let url = filled(url).map_err(by_hand)?;
    if url.contains('{') {
        return Err(by_hand("its URL has a part to fill in; write that into the file".into()));
    }
    let header = |(name, value): (&String, &Option<String>)| {
        let value = value.as_deref().ok_or_else(|| {
            format!("it needs a value for the header {name:.100}; write that into the file")
        });
        Ok((name.clone(), value.and_then(filled).map_err(by_hand)?))
    };
    let headers = server.headers.iter().map(header).collect::<Result<_, _>>()?;
    Ok(AgentBody {
        kind: AgentKind::Mcp,
        url,
        headers,
        tools: server.tools,
        imported: server.is_published,
        ..AgentBody::default()
    })
}

/// Fills in `${NAME}`, `${env:NAME}` and `${NAME:-default}`, as harnesses do.
fn with_variables(text: &str, value_of: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, (name, after))) =
        rest.split_once("${").and_then(|(before, it)| Some((before, it.split_once('}')?)))
    {
        let (name, default) = name
            .split_once(":-")
            .map_or((name, None), |(name, default)| (name, Some(default.to_owned())));
        if let Some(input) = name.strip_prefix("input:") {
            return Err(format!(
                "VS Code asks its user for {input:.100}; write the value into the file"
            ));
        }
        let name = name.strip_prefix("env:").unwrap_or(name);
        let value = value_of(name)
            .or(default)
            .ok_or_else(|| format!("it needs the variable {name:.100}; set that"))?;
        (done, rest) = (done + before + &value, after);
    }
    Ok(done + rest)
}

/// A table for the settings file. It names variables in place of their values, which may be secrets.
fn settings_block(server: &Server) -> String {
    let mut after_secret_flag = false;
    let mut shown = |word: &String| {
        let (start, value) = word.split_once('=').unwrap_or((word, ""));
        let names_secret = ["token", "key", "secret", "password", "authorization"]
            .iter()
            .any(|it| start.to_lowercase().contains(it));
        let has_password = url::Url::parse(word)
            .is_ok_and(|url| url.password().is_some() || url.query().is_some());
        let is_secret = std::mem::replace(
            &mut after_secret_flag,
            names_secret && word.starts_with('-') && value.is_empty(),
        );
        match () {
            () if is_secret || has_password || names_secret && word.contains(": ") => {
                "<fill in>".into()
            }
            () if names_secret && !value.is_empty() => format!("{start}=<fill in>"),
            () => word.clone(),
        }
    };
    // A JSON string is also one of TOML.
    let list = |words: Vec<String>| {
        Vec::from_iter(words.iter().map(|word| json!(word).to_string())).join(", ")
    };
    let mut block = format!(
        "[mcp.{}]\ncommand = [{}]\n",
        plain_name(&server.name),
        list(server.command.iter().map(&mut shown).collect())
    );
    if !server.variables.is_empty() {
        let pairs = server
            .variables
            .iter()
            .map(|name| format!("{} = {}", json!(name), json!(format!("env:{name}"))));
        block += &format!("env = {{ {} }}\n", Vec::from_iter(pairs).join(", "));
    }
    block.extend(server.folder.iter().map(|folder| format!("folder = {}\n", json!(folder))));
    if !server.tools.is_empty() {
        block += &format!("tools = [{}]\n", list(server.tools.clone()));
    }
    if server.excludes_tools {
        block += "# The file excludes some tools. Name the others in `tools`.\n";
    }
    block.extend(server.withheld.map(|list| {
        format!("# The file turns off its {list}. Hide them with `extended-skills`.\n")
    }));
    if server.env_file.is_some() {
        block += "# The file also reads variables from an `envFile`. Add those to `env`.\n";
    }
    if server.command.iter().chain(&server.folder).any(|word| word.contains('{')) {
        block += "# attache fills in nothing in braces. Write the values there.\n";
    }
    block
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_filled_in_or_named() {
        let fill = |text| with_variables(text, |name| (name == "SET").then(|| "1".into()));
        assert_eq!(fill("a ${SET} ${env:SET} ${UNSET:-2} ${").as_deref(), Ok("a 1 1 2 ${"));
        assert!(
            fill("${UNSET}").unwrap_err().contains("UNSET")
                && fill("${input:key}").unwrap_err().contains("VS Code")
        );
    }

    #[test]
    fn a_block_shows_no_secret() {
        let words = [
            "run",
            "--api-key",
            "s3cret",
            "--token=s3cret",
            "Authorization: Bearer s3cret",
            "postgres://u:s3cret@h/db",
            ".",
        ];
        let block = settings_block(&Server {
            name: "My DB".into(),
            command: words.map(Into::into).into(),
            ..Server::default()
        });
        assert!(
            block.starts_with("[mcp.My-DB]")
                && block.contains(r#""--api-key""#)
                && !block.contains("s3cret"),
            "{block}"
        );
    }
}
