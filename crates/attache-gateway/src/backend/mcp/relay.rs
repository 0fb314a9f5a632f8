//! One caller's request at a server, from its sending to its result or its next question.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Json};
use attache_transport::internal::Failure;
use tokio::time::Instant;

use super::channel::{Exchange, Heard};
use super::{McpClient, Session, too_slow};
use crate::mcp::{Abilities, Fields, McpResult, Params, RpcError, Shape, response};

/// The key of a question that the server sent as a request of its own.
const QUESTION: &str = "question";

/// A call whose server has sent a request and waits for the response. To the rest of the gateway that looks
/// as it does in the latest revision: a result that asks, and then another call that has the answer.
pub(crate) struct Waiting {
    pub(super) session: Arc<Session>,
    exchange: Exchange,
    question: Json,
}

impl Waiting {
    pub(super) async fn answer(self, params: &Params) -> Result<Exchange, Failure> {
        let answer =
            params.answers.as_ref().and_then(|all| all.to::<Fields>().ok()?.remove(QUESTION));
        let outcome =
            answer.ok_or_else(|| RpcError::new(RpcError::INTERNAL, "the client gave no answer"));
        let told = self.exchange.channel.tell(response(&self.question, &outcome)).await;
        told.map(|()| self.exchange).map_err(Failure::MaybeApplied)
    }
}

pub(super) struct Relay<'a> {
    pub(super) params: &'a Params,
    pub(super) client: &'a McpClient,
    /// What the client can answer and this server may ask.
    pub(super) abilities: Abilities,
    /// The longest wait for a sign of life.
    pub(super) time_limit: Duration,
}

impl Relay<'_> {
    /// Also says whether the result's text was repaired.
    pub(super) async fn result(
        &self,
        session: &Arc<Session>,
        mut exchange: Exchange,
    ) -> Result<(McpResult, bool), Failure> {
        let mut deadline = Instant::now() + self.time_limit;
        loop {
            let heard = tokio::time::timeout_at(deadline, exchange.next()).await;
            match heard.map_err(|_| Failure::MaybeApplied(too_slow(self.time_limit)))?? {
                Heard::Progress(note) => {
                    deadline = Instant::now() + self.time_limit;
                    self.client.pass_on(&note);
                }
                Heard::Result { result, was_repaired } => {
                    let result = McpResult::read(self.params.method, &result)
                        .and_then(|it| self.check_questions(it));
                    return result
                        .map(|result| (result, was_repaired))
                        .map_err(Failure::MaybeApplied);
                }
                Heard::Question(asked) => {
                    let method = asked.method.as_deref().unwrap_or_default();
                    if !self.abilities.can_answer(method, &asked.params_value()) {
                        exchange.channel.answer_by_itself(&asked).await;
                        continue;
                    }
                    let result =
                        McpResult::asking(QUESTION, method, asked.params.unwrap_or_default());
                    let (session, question) = (Arc::clone(session), asked.id.unwrap_or_default());
                    *self.client.waiting.lock() = Some(Waiting { session, exchange, question });
                    return Ok((result, asked.was_repaired));
                }
            }
        }
    }

    fn check_questions(&self, result: McpResult) -> Result<McpResult, Error> {
        let questions =
            if result.shape == Shape::Questions { result.questions()? } else { Vec::new() };
        for (_, asked) in questions {
            let method = asked.method.as_deref().unwrap_or_default();
            if !self.abilities.can_answer(method, &asked.params_value()) {
                let message = format!(
                    "the server asks for {method:.40}, which this client does not support, or the gateway does not allow it"
                );
                return Err(Error::new(ErrorKind::UnsupportedOperation, message));
            }
        }
        Ok(result)
    }
}
