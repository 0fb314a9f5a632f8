//! W3C trace context, over all 36 pairs of dialects.

use attache_transport::{Agent, Call};

use crate::harness::*;
use crate::puppet::{receipts_of, six_agents};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

#[tokio::test(flavor = "multi_thread")]
async fn trace_context_reaches_the_agent_and_the_receipt_in_every_pair_of_dialects() {
    let gateway = Gateway::start(&[]);
    let parent = format!("00-{TRACE}-b7ad6b7169203331-01");
    let context = [("traceparent", &*parent), ("tracestate", "a=1,b=2"), ("baggage", "team=ci")];
    let traced = || {
        let add = |call: Call, (name, value): &(&str, &str)| call.with_header(name, value).unwrap();
        context.iter().fold(Call::default(), add)
    };
    let mut calls = Vec::new();
    for (name, upstream, puppet) in six_agents(&gateway, &[]).await {
        for inbound in attache_protocol::Dialect::ALL {
            let (client, unary, stream) = (gateway.client(&name, *inbound), traced(), traced());
            client.send_message(&unary, message("echo").into()).await.unwrap();
            let events = client.send_streaming_message(&stream, message("echo").into()).await;
            let mut events = events.unwrap();
            while events.next().await.transpose().unwrap().is_some() {}

            let sends = puppet.take_sends();
            assert_eq!(sends.len(), 2);
            for (_, heard) in sends {
                let heard = context.map(|(name, _)| (name, heard.header(name).unwrap_or_default()));
                // The gateway's own entry comes first in the baggage.
                let heard = heard.map(|(name, value)| match name {
                    "baggage" => (name, value.split_once(',').unwrap().1),
                    _ => (name, value),
                });
                assert_eq!(heard, context, "{inbound} to {upstream}");
            }
            calls.extend([unary, stream]);
        }
    }
    let receipts = receipts_of(&gateway, &calls);
    assert_eq!(receipts.iter().filter(|receipt| receipt["traceId"] == TRACE).count(), 72);
}
