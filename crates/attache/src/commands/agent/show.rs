//! Contracts and their changes as text.

use attache_gateway::{AgentKind, Contract, PendingChange};

use crate::output::{Output, word};

pub(super) fn contract(contract: &Contract, out: Output) {
    out.result(contract, || fields(contract, out));
    warnings(contract, out);
}

pub(super) fn warnings(contract: &Contract, out: Output) {
    for warning in &contract.warnings {
        out.note(format_args!("Warning: {warning}"));
    }
}

pub(super) fn warn_if_declared(contract: &Contract, out: Output) {
    if contract.declared {
        out.note("Warning: `serve` declares this agent, and its settings will apply again at the next start or reload (on PostgreSQL, once they change)");
    }
}

pub(super) fn team(contract: &Contract, out: Output) {
    contract.team.iter().for_each(|team| out.field("Team", team));
    if !contract.shared_with.is_empty() {
        out.field("Shared with", contract.shared_with.join(", "));
    }
}

pub(super) fn replicas(contract: &Contract, out: Output) {
    for replica in &contract.replicas {
        let open =
            replica.open_tasks.map(|count| format!(", open tasks {count}")).unwrap_or_default();
        let state = if replica.up { "up" } else { "down" };
        out.field(
            "Replica",
            format_args!("{}, weight {}, {state}{open}", replica.url, replica.weight),
        );
    }
}

fn fields(contract: &Contract, out: Output) {
    out.field(if contract.kind == AgentKind::Mcp { "MCP server" } else { "Agent" }, &contract.name);
    if contract.disabled {
        out.field("Disabled", format_args!("until `attache agent enable {}`", contract.name));
    }
    contract
        .capture_until
        .iter()
        .for_each(|end| out.field("Captured", format_args!("until {end}")));
    team(contract, out);
    out.field("URL", &contract.gateway_url);
    contract.host.iter().for_each(|host| out.field("Host", host));
    out.field("Title", &contract.title);
    out.field("Description", format_args!("{:.300}", contract.description));
    let is_server = contract.kind == AgentKind::Mcp;
    if is_server {
        server_fields(contract, out)
    } else {
        agent_fields(contract, out)
    }
    replicas(contract, out);
    contract
        .headers
        .iter()
        .for_each(|(name, value)| out.field("Header", format_args!("{name}: {value}")));
    contract.session_header.iter().for_each(|name| out.field("Session header", name));
    if contract.identity {
        out.field("Identity", "sent in Attache-Identity");
    }
    for skill in &contract.skills {
        let mark = if contract.extended_skills.contains(&skill.id) { " (extended)" } else { "" };
        let (label, prefix) = if is_server {
            ("Tool", format!("{}__", contract.name))
        } else {
            ("Skill", String::new())
        };
        out.field(label, format_args!("{prefix}{}{mark}: {:.100}", skill.id, skill.description));
    }
    for evidence in &contract.evidence {
        let dialect = evidence
            .binding
            .zip(evidence.version)
            .map(|(binding, version)| format!(" {binding} {version}"));
        let detail = evidence.detail.as_ref().map(|detail| format!(": {detail}"));
        let (dialect, detail) = (dialect.unwrap_or_default(), detail.unwrap_or_default());
        out.field(
            "Evidence",
            format_args!(
                "{} {}{dialect} {}{detail}",
                evidence.time,
                word(&evidence.kind),
                word(&evidence.result)
            ),
        );
    }
    if !contract.repairs.is_empty() {
        let counts: Vec<_> =
            contract.repairs.iter().map(|(name, count)| format!("{name} {count}")).collect();
        out.field("Repairs", counts.join(", "));
    }
    out.field("Tier", word(&contract.tier));
    out.field("Because", contract.tier_reasons.join("; "));
    contract.next_step.iter().for_each(|step| out.field("Next", step));
    if let Some(pending) = &contract.pending_change {
        out.field(
            "Pending",
            format_args!("{}; see `attache agent diff {}`", pending.reason, contract.name),
        );
    }
}

fn agent_fields(contract: &Contract, out: Output) {
    out.field("Card", format_args!("{} ({})", contract.card_url, word(&contract.generation)));
    out.field("Card hash", word(&contract.card_hash));
    out.field("Signature", contract.signature.status);
    if !contract.signature.uncovered.is_empty() {
        out.field("Uncovered", contract.signature.uncovered.join(" "));
    }
    for interface in &contract.interfaces {
        let label =
            if contract.selected.as_ref() == Some(interface) { "Selected" } else { "Interface" };
        out.field(label, format_args!("{} at {}", interface.dialect(), interface.url));
    }
    // A card's address may have needed mending, such as 0.0.0.0.
    if let Some(mended) = contract.selected.as_ref().filter(|i| !contract.interfaces.contains(i)) {
        out.field("Selected", format_args!("{} at {}", mended.dialect(), mended.url));
    }
    out.field("Credential", contract.auth.configured.as_deref().unwrap_or("none"));
    let offer = &contract.capabilities;
    out.field(
        "Capabilities",
        format_args!(
            "streaming {}, push {}, task lists {}",
            word(&offer.streaming),
            word(&offer.push),
            word(&offer.list_tasks)
        ),
    );
    for extension in &contract.extensions {
        out.field(
            "Extension",
            format_args!(
                "{}{}",
                extension.uri,
                if extension.required { " (required)" } else { "" }
            ),
        );
    }
}

fn server_fields(contract: &Contract, out: Output) {
    out.field("Source", &contract.card_url);
    if let Some(mcp) = &contract.mcp {
        out.field("Speaks", format_args!("MCP {} over {}", mcp.protocol_version, mcp.transport));
        out.field("Tools hash", &mcp.tools_hash);
        for (label, items, key) in [
            ("Prompts", &mcp.prompts, "name"),
            ("Resources", &mcp.resources, "uri"),
            ("Templates", &mcp.resource_templates, "uriTemplate"),
        ] {
            if !items.is_empty() {
                let names = Vec::from_iter(items.iter().map(|item| word(&item[key])));
                out.field(label, format_args!("{}: {:.200}", items.len(), names.join(", ")));
            }
        }
        if mcp.allow_sampling {
            out.field("Sampling", "allowed");
        }
    }
    out.field("Card hash", word(&contract.card_hash));
    out.field("Credential", contract.auth.configured.as_deref().unwrap_or("none"));
}

pub(super) fn table(contracts: &[Contract], when_empty: &str, out: Output) {
    let rows = contracts.iter().map(|contract| {
        let skills: Vec<_> = contract.skills.iter().map(|skill| skill.id.as_str()).collect();
        [
            contract.name.clone(),
            word(&contract.tier)
                + if contract.disabled { " (disabled)" } else { "" }
                + if contract.pending_change.is_some() { " (change pending)" } else { "" },
            match (&contract.selected, &contract.mcp) {
                (Some(interface), _) => interface.dialect().to_string(),
                (_, Some(mcp)) => format!("MCP {}", mcp.protocol_version),
                _ => "-".into(),
            },
            contract.signature.status.to_string(),
            format!("{:.60}", skills.join(", ")),
        ]
    });
    out.table(["NAME", "TIER", "SPEAKS", "SIGNATURE", "SKILLS"], rows, when_empty);
}

pub(super) fn diff(name: &str, pending: Option<&PendingChange>, out: Output) {
    let Some(pending) = pending else {
        return out.line(format_args!("No change of {name} is waiting."));
    };
    out.field("Reason", &pending.reason);
    out.field("Seen", pending.fetched_at);
    for change in &pending.changes {
        out.line("");
        out.field(&change.area, &change.pointer);
        let sides = [('-', &change.before), ('+', &change.after)];
        sides
            .iter()
            .filter(|(_, value)| !value.is_null())
            .for_each(|(sign, value)| out.line(format_args!("{sign} {value}")));
    }
    out.line("");
    out.field(
        "To adopt it",
        format_args!("attache agent approve {name} --card-hash {}", pending.card_hash),
    );
}
