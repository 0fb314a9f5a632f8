//! The stage that recognises a message which is sent again.

use attache_protocol::Request;

use super::CallState;
use crate::tasks::{FirstSend, Retries, Sending, Session};

/// How a send stands before it goes to the agent. Any other request has the default.
#[derive(Default)]
pub(super) struct PreparedSend {
    pub(super) sending: Sending,
    /// What came of the first send, if this is a repeat. It is then answered with that.
    pub(super) first: Option<FirstSend>,
}

/// A repeat of a send that is still under way waits here for its outcome.
pub(super) async fn check(
    retries: &Retries,
    session: &Session,
    request: &mut Request,
    state: &mut CallState,
) -> PreparedSend {
    let Some(send) = request.send_mut() else { return PreparedSend::default() };
    // The gateway delivers notifications itself, so the agent never learns the webhook.
    let configuration = send.configuration.as_mut().filter(|_| session.fills());
    let push = configuration.and_then(|it| it.task_push_notification_config.take());
    match retries.enter(session, send).await {
        Ok(ticket) => PreparedSend { sending: Sending { ticket: Some(ticket), push }, first: None },
        Err(first) => {
            state.detail = Some("a repeat of an earlier message, which was not sent again".into());
            PreparedSend { sending: Sending { ticket: None, push }, first: Some(first) }
        }
    }
}
