//! The stage that recognises a message which is sent again.

use attache_protocol::{Error, Request, TaskPushNotificationConfig};

use crate::tasks::{FirstSend, IdempotencyCache, Sending, Session};

/// How a send stands before it goes to the agent. Any other request has the default.
#[derive(Default)]
pub(super) struct PreparedSend {
    pub(super) sending: Sending,
    /// What came of the first send, if this is a repeat. It is then answered with that.
    pub(super) first: Option<FirstSend>,
}

/// A repeat of a send that is still under way waits here for its outcome.
pub(super) async fn check(
    idempotency: Option<&IdempotencyCache>,
    session: &Session,
    request: &Request,
    push: Option<TaskPushNotificationConfig>,
    detail: &mut Option<String>,
) -> Result<PreparedSend, Error> {
    let Some(send) = request.send() else { return Ok(PreparedSend::default()) };
    let Some(idempotency) = idempotency else {
        return Ok(PreparedSend { sending: Sending { reservation: None, push }, first: None });
    };
    Ok(match idempotency.reserve(session, send).await? {
        Ok(reservation) => {
            PreparedSend { sending: Sending { reservation: Some(reservation), push }, first: None }
        }
        Err(first) => {
            *detail = Some("a repeat of an earlier message, which was not sent again".into());
            PreparedSend { sending: Sending { reservation: None, push }, first: Some(first) }
        }
    })
}
