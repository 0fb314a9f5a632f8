//! The gateway's OAuth token for one agent and level: kept until it is due, and renewed by one
//! call while the others wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use attache_protocol::{Error, ErrorKind, Request};
use attache_transport::internal::{Failure, Http, Reply, is_read};
use attache_transport::{Call, Client};
use parking_lot::Mutex;

use super::logins::Login;
use super::secrets::hide;
use crate::background::Background;
use crate::oauth::{OAuthClient, Registration, Tokens};
use crate::problem::internal;
use crate::registry::Record;

/// The least time between two token requests after a failure, so that not every call causes one.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct TokenCache {
    client: Registration,
    http: Http,
    /// `None` for the client-credentials flow, which has nothing to store.
    login: Option<Login>,
    state: Mutex<State>,
    renewing: Arc<tokio::sync::Mutex<()>>,
    background: Background,
}

#[derive(Default)]
struct State {
    tokens: Tokens,
    last_refusal: Option<Instant>,
    failure: Option<(Instant, Error)>,
}

impl TokenCache {
    pub(super) fn new(
        client: Registration,
        http: Http,
        login: Option<Login>,
        background: Background,
    ) -> Self {
        Self { client, http, login, state: Mutex::default(), renewing: Arc::default(), background }
    }

    /// Calls the agent with a token. After a 401, only a read is tried again.
    pub(super) async fn call(
        self: &Arc<Self>,
        record: &Record,
        client: &Client,
        call: &Call,
        mut request: Box<Request>,
    ) -> Result<Reply, Failure> {
        let mut spare = is_read(request.operation()).then(|| request.clone());
        loop {
            let token = self.token(record).await.map_err(Failure::NotSent)?;
            let call = call.clone().with_header("authorization", &format!("Bearer {token}"));
            let failure = match client.call(&call.map_err(Failure::NotSent)?, request).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure.map(|error| hide(error, &[&token])),
            };
            let is_replaced =
                failure.error().kind() == ErrorKind::Unauthenticated && self.refused(&token);
            request = spare.take().filter(|_| is_replaced).ok_or(failure)?;
        }
    }

    /// Notes that the agent refused `token`, and says whether the next call will have another.
    pub(crate) fn refused(&self, token: &str) -> bool {
        let mut state = self.state.lock();
        if state.tokens.access == token
            && state.last_refusal.is_none_or(|at| at.elapsed() > MIN_INTERVAL)
        {
            (state.tokens.renew_at, state.last_refusal) = (0, Some(Instant::now()));
        }
        state.tokens.access != token || !state.tokens.is_fresh()
    }

    pub(crate) fn hide_token(&self, error: Error) -> Error {
        hide(error, &[&self.state.lock().tokens.access])
    }

    /// For an MCP server, whose settings alone say where tokens come from.
    pub(crate) async fn token_without_card(self: &Arc<Self>) -> Result<String, Error> {
        self.token(&Record::default()).await
    }

    pub(crate) async fn token(self: &Arc<Self>, record: &Record) -> Result<String, Error> {
        if let Some(known) = self.known() {
            return known;
        }
        let renewal = async {
            let turn = Arc::clone(&self.renewing).lock_owned().await;
            if let Some(known) = self.known() {
                return known;
            }
            let card = record.current.as_ref().map(|seen| seen.reliable_card()).transpose()?;
            let cache = Arc::clone(self);
            // On a task of its own, since a rotated token would be lost with a caller that leaves.
            let renewed = self.background.spawn_to_finish(async move {
                let _turn = turn;
                let renewed = async {
                    let client =
                        OAuthClient::find(&cache.http, &cache.client, card.as_ref()).await?;
                    cache.renew(&client).await
                };
                cache.keep(renewed.await, card.is_some())
            });
            renewed.await.map_err(internal)?
        };
        let late = |_| Err(no_token("the OAuth server is too slow"));
        tokio::time::timeout(TIMEOUT, renewal).await.unwrap_or_else(late)
    }

    fn known(&self) -> Option<Result<String, Error>> {
        let state = self.state.lock();
        if state.tokens.is_fresh() {
            return Some(Ok(state.tokens.access.clone()));
        }
        let (_, error) = state.failure.as_ref().filter(|(at, _)| at.elapsed() < MIN_INTERVAL)?;
        Some(Err(error.clone()))
    }

    async fn renew(&self, client: &OAuthClient) -> Result<Tokens, Error> {
        let Some(login) = &self.login else { return client.renew(&self.http, None).await };
        let spent = self.state.lock().tokens.access.clone();
        login.renew(client, &self.http, &spent).await
    }

    /// A failure without a card is not kept, since the card that mends it is about to be read.
    fn keep(&self, renewed: Result<Tokens, Error>, had_card: bool) -> Result<String, Error> {
        let mut state = self.state.lock();
        match renewed {
            Ok(tokens) => {
                (state.tokens, state.failure) = (tokens, None);
                Ok(state.tokens.access.clone())
            }
            Err(cause) => {
                let error = no_token(cause.message());
                if had_card && state.failure.replace((Instant::now(), error.clone())).is_none() {
                    tracing::warn!(client = self.client.client_id, "{}", error.message());
                }
                Err(error)
            }
        }
    }
}

fn no_token(cause: &str) -> Error {
    Error::new(ErrorKind::GatewayCredential, format!("the gateway got no OAuth token: {cause}"))
}
