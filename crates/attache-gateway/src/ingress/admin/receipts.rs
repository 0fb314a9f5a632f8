//! The routes for receipts and their export.

use attache_store::{Page, Receipt, ReceiptFilter};
use axum::Json;

use super::{Answer, Api, Name, Query, Shared};
use crate::problem::Problem;

pub(super) fn routes(api: Api) -> Api {
    api.route("GET /receipts", "List receipts, newest first", list)
        .route("GET /receipts/{id}", "Show a receipt", show)
        .route("GET /export", "Get the lines of the signed export", export)
}

async fn list(services: Shared, Query(filter): Query<ReceiptFilter>) -> Answer<Page<Receipt>> {
    Ok(Json(services.store.receipts(&filter).await?))
}

async fn show(services: Shared, Name(id): Name) -> Answer<Receipt> {
    services.store.receipt(&id).await?.map(Json).ok_or_else(|| Problem::not_found("receipt", &id))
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
