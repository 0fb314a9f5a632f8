//! The routes for receipts and their export.

use attache_protocol::ErrorKind;
use attache_store::{Page, Receipt, ReceiptFilter};
use axum::Json;

use super::{Answer, Api, By, Name, Query, Shared};
use crate::audit::{change, of_team};
use crate::call::{CapturedCall, read_capture};
use crate::problem::Problem;

pub(super) fn routes(api: Api) -> Api {
    api.route("GET /receipts", "List receipts, newest first", list)
        .route("GET /receipts/{id}", "Show a receipt", show)
        .route("GET /receipts/{id}/content", "Show what was said in a captured call", content)
        .route("GET /export", "Get the lines of the signed export", export)
}

async fn list(
    services: Shared,
    by: By,
    Query(mut filter): Query<ReceiptFilter>,
) -> Answer<Page<Receipt>> {
    if !by.manages(filter.team.as_deref().or(by.team.as_deref())) {
        return Err(Problem::forbidden("an operator of a team sees only that team's receipts"));
    }
    filter.team = filter.team.or(by.team.clone());
    let Page { items, next } = services.store.receipts(&filter).await?;
    Ok(Json(Page { items: items.into_iter().map(|receipt| as_seen(&by, receipt)).collect(), next }))
}

async fn show(services: Shared, by: By, Name(id): Name) -> Answer<Receipt> {
    let found = services
        .store
        .receipt(&id)
        .await?
        .filter(|it| by.team.as_ref().is_none_or(|team| it.concerns(team)));
    found
        .map(|receipt| Json(as_seen(&by, receipt)))
        .ok_or_else(|| Problem::not_found("receipt", &id))
}

/// The reading is recorded first, so that there is none without a record.
async fn content(services: Shared, by: By, Name(id): Name) -> Answer<CapturedCall> {
    let found = services.store.receipt(&id).await?.filter(|it| by.manages(it.team.as_deref()));
    let receipt = found.ok_or_else(|| Problem::not_found("receipt", &id))?;
    let captured = read_capture(&services.calls, &receipt).await?.ok_or_else(|| Problem {
        message: format!(
            "this call was not captured, or its time is up; capture the next ones with `attache agent update {} --capture 1h`",
            receipt.agent
        ),
        ..Problem::not_found("capture", &id)
    })?;
    let reading = change(&by.name, "capture.read", &receipt.agent, Some(id), Vec::new());
    services.store.record_change(&of_team(receipt.team.as_deref(), reading)).await?;
    Ok(Json(captured))
}

/// Of a call to an agent that is not its own, a team sees what its caller could.
fn as_seen(by: &By, receipt: Receipt) -> Receipt {
    if by.manages(receipt.team.as_deref()) {
        return receipt;
    }
    let is_absent = receipt.error.as_ref().is_some_and(|it| {
        [ErrorKind::AgentNotFound, ErrorKind::MethodNotFound]
            .iter()
            .any(|kind| it.name == kind.name())
    });
    let receipt = Receipt { replica: None, ..receipt };
    if is_absent {
        Receipt { team: None, card_hash: None, detail: None, ..receipt }
    } else {
        receipt
    }
}

/// The store chooses the size of an export's pages.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Position {
    /// The `next` of the page before.
    cursor: Option<String>,
    /// Begin after the receipt with this `seq`.
    #[schemars(range(max = i64::MAX))]
    after: Option<u64>,
}

/// Each item is one line of the export, as text, since the chain is over its exact bytes.
async fn export(services: Shared, Query(from): Query<Position>) -> Answer<Page<String>> {
    let after = from.after.map(|seq| i64::try_from(seq).unwrap_or(i64::MAX));
    Ok(Json(services.store.export_after(after, from.cursor.as_deref()).await?))
}
