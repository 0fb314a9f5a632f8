//! A call as it comes in, and its answer.

use std::sync::Arc;
use std::time::Duration;

use attache_protocol::{Error, ErrorKind, Operation, Request};
use attache_store::Leg;
use attache_transport::Call;
use attache_transport::internal::{Reply, Share};
use futures_util::future::BoxFuture;

use super::cancel::OwnCall;
use super::not_listed;
use crate::access::Identity;
use crate::backend::ServerRequest;
use crate::mcp::McpResult;
use crate::problem::internal;
use crate::registry::Entry;
use crate::rules::TOOL_CALL;
use crate::settings::CardView;

/// A malformed or unauthenticated request is a call too, so that it gets a receipt.
pub(crate) struct InboundCall {
    /// The name of the agent or MCP server. It may be empty.
    pub(crate) agent: String,
    pub(crate) view: CardView,
    pub(crate) identity: Result<Identity, Error>,
    pub(crate) call: Call,
    pub(crate) origin: Origin,
    /// What the request holds of the memory budget for bodies.
    pub(crate) body: Option<Arc<Share>>,
    pub(crate) kind: CallKind,
}

pub(crate) enum Origin {
    /// With the protocol that the caller spoke.
    Caller(Leg),
    Gateway(Box<OwnCall>),
    Approved(Box<super::approval::send::Approved>),
}

/// What is asked, and so which backend answers.
pub(crate) enum CallKind {
    /// An operation of an A2A agent.
    Agent {
        operation: Option<Operation>,
        /// Boxed, since each of the nested futures of a call would otherwise hold two copies of it.
        request: Result<Box<Request>, Error>,
        /// How long the caller waits for a new task's id. After that the gateway names the task.
        answer_within: Option<Duration>,
    },
    /// A tool, a prompt, a resource or a completion of an MCP server.
    Server(Box<ServerRequest>),
    /// A tool that the gateway answers by itself, such as `search_agents`.
    Builtin {
        /// `None` for a request that was refused unread.
        tool: Option<String>,
        /// Whether `run` is given the entry that the call names.
        needs_contract: bool,
        run: BuiltinTool,
    },
}

type BuiltinTool =
    Box<dyn FnOnce(Option<Arc<Entry>>) -> BoxFuture<'static, Result<McpResult, Error>> + Send>;

impl CallKind {
    pub(crate) fn builtin<F>(
        tool: Option<&str>,
        needs_contract: bool,
        run: impl FnOnce(Option<Arc<Entry>>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<McpResult, Error>> + Send + 'static,
    {
        Self::Builtin {
            tool: tool.map(Into::into),
            needs_contract,
            run: Box::new(|entry| Box::pin(run(entry))),
        }
    }

    /// A tool call that is turned away, and only has to be counted and recorded.
    pub(crate) fn refused(tool: Option<&str>, error: Error) -> Self {
        Self::builtin(tool, false, async |_| Err(error))
    }

    pub(super) fn needs_contract(&self, agent: &str) -> bool {
        match self {
            // A broken gRPC request does not get as far as naming its agent.
            Self::Agent { request, .. } => !agent.is_empty() || request.is_ok(),
            Self::Server(_) => true,
            Self::Builtin { needs_contract, .. } => *needs_contract,
        }
    }

    pub(super) fn request(&self) -> Option<&Request> {
        if let Self::Agent { request, .. } = self { request.as_deref().ok() } else { None }
    }

    /// As receipts and rules call it.
    pub(super) fn operation_name(&self) -> &'static str {
        match self {
            Self::Server(request) => request.params.method.name(),
            _ => self.request().map_or(TOOL_CALL, |request| request.operation().name()),
        }
    }

    /// Whether it is a send or a tool call, which may lead to calls of the peer's own.
    pub(super) fn starts_work(&self) -> bool {
        matches!(self, Self::Server(it) if !it.params.method.completes())
            || self.request().is_some_and(|it| it.send().is_some())
    }

    pub(super) fn has_backend(&self) -> bool {
        !matches!(self, Self::Builtin { .. })
    }

    /// To an MCP client, a server that is not there is a tool that is not there.
    pub(super) fn if_absent(&self, error: Error) -> Error {
        match self {
            Self::Server(request) if error.kind() == ErrorKind::AgentNotFound => {
                not_listed(request.params.method.list(), &request.asked_as)
            }
            _ => error,
        }
    }
}

#[allow(clippy::large_enum_variant)]
pub(crate) enum CallResult {
    /// To [`CallKind::Agent`].
    Agent(Reply),
    /// To an MCP server's request, or to one of the gateway's own tools.
    Mcp(McpResult),
    /// To [`CallKind::Server`], if the call waits for approval as this task.
    HeldTool(attache_protocol::Task),
}

impl CallResult {
    pub(crate) fn of_agent(self) -> Result<Reply, Error> {
        if let Self::Agent(reply) = self {
            Ok(reply)
        } else {
            Err(internal("a tool answered for an agent"))
        }
    }

    pub(crate) fn of_tool(self) -> Result<McpResult, Error> {
        if let Self::Mcp(result) = self {
            Ok(result)
        } else {
            Err(internal("an agent answered for a tool"))
        }
    }
}
