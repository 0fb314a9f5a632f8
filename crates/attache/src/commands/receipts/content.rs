//! `attache receipts show --content`: a receipt with what was said on both sides.

use attache_gateway::{CapturedCall, CapturedSide};
use attache_store::Receipt;
use serde::Serialize;

use crate::admin::Admin;
use crate::failure::Failure;
use crate::output::Output;

#[derive(Serialize)]
struct WithContent<'a> {
    #[serde(flatten)]
    receipt: &'a Receipt,
    content: &'a CapturedCall,
}

pub(super) async fn run(receipt: &Receipt, admin: &Admin, out: Output) -> Result<(), Failure> {
    let content: &CapturedCall = &admin.get(&["receipts", &receipt.id, "content"], &()).await?;
    out.result(&WithContent { receipt, content }, || {
        super::show(receipt, out);
        content.expires.iter().for_each(|end| out.field("Captured", format_args!("until {end}")));
        if content.truncated {
            out.field("Truncated", "text over the size limit is cut off");
        }
        request("Caller to gateway", &content.inbound, out);
        if let Some(upstream) = &content.upstream {
            request("Gateway to agent", upstream, out);
            responses("Agent to gateway", upstream, out);
        }
        responses("Gateway to caller", &content.inbound, out);
        content.command.iter().for_each(|command| section("To repeat it", command, out));
    });
    Ok(())
}

fn request(direction: &str, side: &CapturedSide, out: Output) {
    let text = side
        .request
        .as_deref()
        .unwrap_or("(not kept: it was refused before the rules had let it through)");
    section(&format!("{direction}, {}", side.dialect), text, out);
}

fn responses(direction: &str, side: &CapturedSide, out: Output) {
    let text = match side.responses.join("\n") {
        _ if side.responses_omitted => "(not kept: a rule may redact or refuse answers)".into(),
        text if text.is_empty() => "(nothing)".into(),
        text => text,
    };
    section(&format!("{direction}, {}", side.dialect), &text, out);
}

fn section(title: &str, text: &str, out: Output) {
    out.line("");
    out.line(format_args!("{title}:"));
    out.text(text);
}
