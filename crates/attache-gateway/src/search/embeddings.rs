//! Turns text into vectors at an OpenAI-compatible endpoint, so that a search can go by meaning.

use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::{Error, ErrorKind};
use attache_transport::Tls;
use attache_transport::internal::Http;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use crate::oauth::typed_url;
use crate::problem::invalid;
use crate::settings::Settings;

const MAX_ANSWER_BYTES: usize = 16 << 20;
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
const BATCH_TIMEOUT: Duration = Duration::from_mins(1);
/// After a failure, searches go by words for this long and do not wait for the endpoint.
const REST: Duration = Duration::from_secs(10);

/// A direction, in a quarter of the memory that the endpoint's numbers would take.
#[derive(Clone)]
pub(super) struct Vector {
    values: Arc<[i8]>,
    length: f32,
}

impl Vector {
    fn new(exact: &[f32]) -> Self {
        let largest = exact.iter().fold(f32::MIN_POSITIVE, |most, it| most.max(it.abs()));
        let values: Arc<[i8]> =
            exact.iter().map(|it| (it / largest * 127.0).round() as i8).collect();
        Self { length: (dot(&values, &values) as f32).sqrt().max(1.0), values }
    }

    /// The cosine. `None` if the endpoint has changed its model between the two.
    pub(super) fn similarity(&self, other: &Self) -> Option<f32> {
        (self.values.len() == other.values.len())
            .then(|| dot(&self.values, &other.values) as f32 / (self.length * other.length))
    }
}

fn dot(a: &[i8], b: &[i8]) -> i32 {
    a.iter().zip(b).fold(0, |sum, (a, b)| sum.wrapping_add(i32::from(*a) * i32::from(*b)))
}

pub(crate) struct Embedder {
    http: Http,
    url: Url,
    headers: HeaderMap,
    model: String,
    failed: Mutex<Option<Instant>>,
}

#[derive(Deserialize)]
struct Answer {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Embedder {
    /// `None` if the settings name no endpoint. It contacts nothing.
    pub(crate) fn new(settings: &Settings, http: &Http) -> Result<Option<Self>, Error> {
        let (url, model) = match (&settings.embeddings_url, &settings.embeddings_model) {
            (Some(url), Some(model)) => (url, model.clone()),
            (None, None) if settings.embeddings_key.is_none() => return Ok(None),
            _ => {
                return Err(invalid(
                    "search by meaning needs both --embeddings-url and --embeddings-model",
                ));
            }
        };
        let mut url = typed_url("--embeddings-url", url)?;
        // Other programs are given the base, such as `/v1`.
        if !url.path().trim_end_matches('/').ends_with("/embeddings") {
            url.set_path(&format!("{}/embeddings", url.path().trim_end_matches('/')));
        }
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        if let Some(key) = &settings.embeddings_key {
            let value = format!("Bearer {key}").parse();
            headers.insert(
                AUTHORIZATION,
                value.map_err(|_| invalid("--embeddings-key must be one line of plain text"))?,
            );
        }
        let egress = http.egress().clone().allow_host(url.host_str().unwrap_or_default());
        Ok(Some(Self {
            http: Http::new(egress, Tls::default()),
            url,
            headers,
            model,
            failed: Mutex::default(),
        }))
    }

    pub(super) async fn of_query(&self, text: &str) -> Option<Vector> {
        if self.failed.lock().is_some_and(|at| at.elapsed() < REST) {
            return None;
        }
        self.embed(&[format!("{text:.1000}")], QUERY_TIMEOUT).await?.pop()
    }

    pub(super) async fn of_documents(&self, texts: &[String]) -> Option<Vec<Vector>> {
        self.embed(texts, BATCH_TIMEOUT).await
    }

    async fn embed(&self, texts: &[String], limit: Duration) -> Option<Vec<Vector>> {
        let late =
            |_| Err(Error::new(ErrorKind::Timeout, format!("it did not answer within {limit:?}")));
        let outcome = tokio::time::timeout(limit, self.request(texts)).await.unwrap_or_else(late);
        let failed_before =
            std::mem::replace(&mut *self.failed.lock(), outcome.is_err().then(Instant::now));
        if let (Err(error), None) = (&outcome, failed_before) {
            tracing::warn!(
                cause = error.message(),
                "the embeddings endpoint fails, so search goes by words alone"
            );
        }
        outcome.ok()
    }

    async fn request(&self, texts: &[String]) -> Result<Vec<Vector>, Error> {
        let body = json!({"model": self.model, "input": texts}).to_string();
        let fetched = self
            .http
            .exchange(Method::POST, &self.url, self.headers.clone(), body.into(), MAX_ANSWER_BYTES)
            .await?;
        let answer = serde_json::from_slice::<Answer>(&fetched.body)
            .ok()
            .filter(|it| it.data.len() == texts.len());
        let mut answer = answer.ok_or_else(|| {
            invalid(format!("it answered {}, without a vector for each text", fetched.status))
        })?;
        answer.data.sort_by_key(|it| it.index);
        Ok(answer.data.iter().map(|it| Vector::new(&it.embedding)).collect())
    }
}
