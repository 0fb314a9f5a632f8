use std::sync::Arc;

use attache_store::{Page, Receipt, ReceiptFilter};
use axum::routing::get;
use axum::{Json, Router};

use super::{Answer, Name, Paging, Query, Shared};
use crate::Gateway;
use crate::problem::Problem;

pub(super) fn routes() -> Router<Arc<Gateway>> {
    Router::new()
        .route("/receipts", get(list))
        .route("/receipts/{id}", get(show))
        .route("/export", get(export))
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
