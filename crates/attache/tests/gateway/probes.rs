//! What probes find out, and how that steers calls.

use attache_protocol::{Binding, Dialect, Version};
use serde_json::{Value, json};

use crate::card_site::*;
use crate::harness::*;

const NO_TASK: &str =
    r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32001,"message":"No such task"}}"#;

fn probes(contract: &Value, field: &str) -> Vec<String> {
    let evidence = contract["evidence"].as_array().unwrap().iter();
    let probes = evidence.filter(|evidence| evidence["kind"] == "probe");
    probes.map(|probe| probe[field].as_str().unwrap_or_default().into()).collect()
}

fn every_dialect_at(url: &str) -> Value {
    let at = |d: &Dialect| interface(url, &d.binding.to_string(), &d.version.to_string());
    with(&card(url), "supportedInterfaces", Dialect::ALL.iter().map(at).collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_dialect_that_an_agent_speaks_passes() {
    let gateway = Gateway::start(&BY_HAND);
    for (index, dialect) in Dialect::ALL.iter().copied().enumerate() {
        let site = Site::with_card(&every_dialect_at(&demo_agent(&[dialect]).await)).await;
        let contract = gateway.add(&format!("a{index}"), &site.url, &[]);
        let passes = probes(&contract, "result").iter().filter(|result| *result == "pass").count();
        let selected = [&contract["selected"]["binding"], &contract["selected"]["version"]];
        assert_eq!(selected, [&json!(dialect.binding), &json!(dialect.version)], "{contract:#}");
        assert_eq!(passes, 1, "{contract:#}");
        assert!(answers(&gateway, &format!("a{index}")));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_web_server_passes_in_no_dialect() {
    let (gateway, site) = (Gateway::start(&BY_HAND), Site::start().await);
    site.publish(&every_dialect_at(&site.url));
    gateway.add("a", &site.url, &[]);
    for status in [200, 400, 404, 405, 501] {
        for page in ["<h1>No</h1>", r#"{"detail":"Not Found"}"#] {
            site.put(ANY, status, page);
            let contract = agent(&gateway, "refresh", "a");
            assert_eq!(probes(&contract, "result"), ["fail"; 6], "{status} {page}: {contract:#}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_probe_carries_the_credential_and_names_the_latest_fault() {
    let (gateway, site) = (Gateway::start(&BY_HAND), Site::start().await);
    site.publish(&card(&format!("{}/rpc", site.url)));
    site.put(ANY, 503, "");
    assert_eq!(gateway.add("a", &site.url, &["--bearer", "stale"])["tier"], "listed");
    assert_eq!(site.visits("/rpc")[0].headers["authorization"], "Bearer stale");
    site.put(ANY, 401, "");
    let details = probes(&agent(&gateway, "refresh", "a"), "detail");
    assert_eq!(details, ["the agent refuses the gateway's credential"]);
    assert!(probes(&gateway.add("b", &site.url, &[]), "detail")[0].contains("wants a credential"));
    assert_eq!(gateway.add("c", &site.url, &["--forward-auth"])["tier"], "probed");
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_skip_a_failing_interface_unless_all_fail() {
    let (gateway, site) = (Gateway::start(&BY_HAND), Site::start().await);
    let at = |url: &str| interface(url, "JSONRPC", "1.0");
    let (first, second) = (format!("{}/first", site.url), format!("{}/second", site.url));
    let live = demo_agent(&[JSON_RPC]).await;
    site.publish(&with(&card(""), "supportedInterfaces", json!([at(&first), at(&live)])));
    assert_eq!(gateway.add("a", &site.url, &[])["selected"]["url"], live);
    assert!(answers(&gateway, "a"));

    site.publish(&with(&card(""), "supportedInterfaces", json!([at(&first), at(&second)])));
    assert_eq!(agent(&gateway, "refresh", "a")["selected"]["url"], first);
    site.put(
        "/first",
        200,
        r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32603,"message":"from the first"}}"#,
    );
    let sent = gateway.try_run(&["send", "-a", &format!("{}/agents/a", gateway.url), "hi"]);
    assert!(text(&sent).contains("from the first"), "{}", text(&sent));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_periodic_probe_sees_an_agent_fail_and_recover() {
    let (gateway, site) = (Gateway::start(&["--probe-interval", "1s"]), Site::start().await);
    site.publish(&card(&site.url));
    site.put(ANY, 200, NO_TASK);
    assert_eq!(gateway.add("a", &site.url, &[])["tier"], "probed");
    for (status, page, tier) in [(503, "", "listed"), (200, NO_TASK, "probed")] {
        site.put(ANY, status, page);
        eventually(tier, async || (agent(&gateway, "show", "a")["tier"] == tier).then_some(()))
            .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_is_down_at_the_start_is_taken_on_when_it_comes_up() {
    // Bound and not listening: connections are refused, and no other test can take the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let gateway = Gateway::start(&["--agent", &format!("late={url}")]);
    assert_eq!(agent(&gateway, "show", "late")["tier"], Value::Null);
    let site = Site::with_card(&card(&url)).await;
    assert_eq!(probes(&gateway.add("listed", &site.url, &[]), "result"), ["fail"]);

    let dialects = vec![JSON_RPC, Dialect::new(Binding::JsonRpc, Version::V0_3)];
    let options = attache::demo::Options { dialects, ..Default::default() };
    tokio::spawn(attache::demo::serve(socket.listen(64).unwrap(), options, std::future::pending()));
    for name in ["late", "listed"] {
        eventually(name, async || {
            (agent(&gateway, "show", name)["tier"] == "probed").then_some(())
        })
        .await;
        assert!(answers(&gateway, name));
    }
}
