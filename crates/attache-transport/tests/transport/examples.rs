#![allow(dead_code, reason = "each example's own main")]

#[path = "../../examples/agent.rs"]
mod agent;
#[path = "../../examples/client.rs"]
mod client;

#[tokio::test]
async fn the_example_client_hears_from_the_example_agent() {
    let (listener, url) = crate::support::listen().await;
    tokio::spawn(agent::serve(listener));
    assert_eq!(client::ask(&url, "hello").await.unwrap(), "HELLO");
}
