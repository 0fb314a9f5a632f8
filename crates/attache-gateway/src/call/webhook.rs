//! The stage that takes a webhook out of a message's configuration.

use attache_protocol::{Request, TaskPushNotificationConfig};

use crate::tasks::Session;

/// The gateway delivers notifications itself, so the agent never learns the webhook.
pub(super) fn take(session: &Session, request: &mut Request) -> Option<TaskPushNotificationConfig> {
    let configuration =
        request.send_mut()?.configuration.as_mut().filter(|_| session.fills_gaps())?;
    configuration.task_push_notification_config.take()
}
