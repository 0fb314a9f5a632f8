//! What rules cost: ten conditions against none, and the speed of scanning.

use attache_protocol::Part;
use attache_transport::{Agent, Call};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::{Gateway, MB};
use crate::proxy::Nginx;
use crate::{Result, agent, median};

const ROUNDS: usize = 5;
/// None of them matches the load, so each is evaluated for every call.
const CONDITIONS: [&str; 10] = [
    r#"agent.name == "billing" && data.exists(d, has(d.amount) && d.amount > 1000)"#,
    r#"caller.name == "intern""#,
    r#"onBehalfOf.name in ["ada", "bob"]"#,
    "depth > 3",
    r#"tool.startsWith("delete_")"#,
    r#"text.contains("DROP TABLE")"#,
    r#"text.matches("(?i)wire +transfer")"#,
    "files.exists(f, f.size > 1000000)",
    "data.exists(d, has(d.salary))",
    r#"has(caller.claims.groups) && "guests" in caller.claims.groups"#,
];
const PROSE: &str = "Order 10442 of 12 March came to 249.90 EUR. Ask the Berlin office, or see https://example.com/orders?id=77. ";

async fn set_rules(gateway: &Gateway, rules: Value) -> Result {
    gateway.request("PUT", "/api/v1/rules", &json!({"rules": rules})).await.map(drop)
}

pub(crate) async fn run() -> Result {
    let (agent, data) = (Nginx::agent(None)?, TempDir::new()?);
    let gateway = Gateway::start(data.path(), &[]).await?;
    gateway.add("canned", &agent.url).await?;
    let rule =
        |(index, when)| json!({"name": format!("rule{index}"), "when": when, "action": "deny"});
    let mut ratios = Vec::new();
    for _ in 0..ROUNDS {
        set_rules(&gateway, json!([])).await?;
        let without = gateway.cpu_per_call("1.0")?;
        set_rules(&gateway, CONDITIONS.into_iter().enumerate().map(rule).collect()).await?;
        ratios.push(gateway.cpu_per_call("1.0")? / without);
    }
    println!(
        "CPU per call with ten conditions: {:.2}× that with none, of {ratios:.2?}",
        median(ratios.clone())
    );

    gateway.add("sink", &agent::start(agent::JSON_RPC).await?).await?;
    let detectors = json!([{"name": "all", "detect": ["secret", "card-number", "email", "iban"], "action": "deny"}]);
    for (kind, piece) in [("prose", PROSE), ("near matches", "4111 1111 DE89 3704 sk-a eyJa a@b ")]
    {
        for megabytes in [2, 16] {
            let (text, times) = (piece.repeat(megabytes * 1_000_000 / piece.len()), 64 / megabytes);
            let mut cpu = Vec::new();
            for rules in [json!([]), detectors.clone()] {
                set_rules(&gateway, rules).await?;
                let (client, before) =
                    (gateway.client("sink", agent::JSON_RPC)?, gateway.process.cpu()?);
                for _ in 0..times {
                    client
                        .send_message(&Call::default(), agent::request(Part::text(&text)))
                        .await?;
                }
                cpu.push(gateway.process.cpu()? - before);
            }
            let speed = (text.len() * times) as f64 / MB / ((cpu[1] - cpu[0]) / 1e6);
            println!("All four detectors on {megabytes} MB of {kind}: {speed:.0} MB a second");
        }
    }
    Ok(())
}
