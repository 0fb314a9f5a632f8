use attache_store::{Page, Receipt, ReceiptFilter};
use axum::Json;

use super::{Answer, Api, Name, Paging, Query, Shared};
use crate::problem::Problem;

pub(super) fn routes(api: Api) -> Api {
    api.route("GET /receipts", "List receipts, newest first", list)
        .route("GET /receipts/{id}", "Show a receipt", show)
        .route("GET /export", "Get the lines of the signed export", export)
}

async fn list(gateway: Shared, Query(filter): Query<ReceiptFilter>) -> Answer<Page<Receipt>> {
    Ok(Json(gateway.store.receipts(&filter).await?))
}

async fn show(gateway: Shared, Name(id): Name) -> Answer<Receipt> {
    gateway.store.receipt(&id).await?.map(Json).ok_or_else(|| Problem::not_found("receipt", &id))
}

/// Each item is one line of the export, as text, since the chain is over its exact bytes.
async fn export(gateway: Shared, Query(paging): Query<Paging>) -> Answer<Page<String>> {
    Ok(Json(gateway.store.export(paging.cursor.as_deref()).await?))
}
