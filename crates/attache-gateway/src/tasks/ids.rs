//! Ids that a caller and its agent know differently: message ids, and the ids that the gateway gave.

use attache_protocol::*;

use crate::vault::fingerprint;

const SCOPE_PREFIX: &str = "attache-";
/// The prefix, 16 hexadecimal digits and a dash.
const SCOPE_BYTES: usize = SCOPE_PREFIX.len() + 17;
const MAX_ID_BYTES: usize = 1024;

/// Puts a mark of the caller before a message id that another caller might also choose.
///
/// The agent sees one client. If it recognises repeats, it would give the second caller the first
/// one's answer. A UUID cannot collide by chance, and some agents need one, so it stays as it is.
pub(super) fn scope_message_id(id: &mut String, sender: &impl serde::Serialize) {
    if uuid::Uuid::try_parse(id).is_ok() {
        return;
    }
    let who = serde_json::to_vec(sender).unwrap_or_default();
    if id.len() + SCOPE_BYTES > MAX_ID_BYTES {
        *id = hex::encode(fingerprint(&*id));
    }
    *id = format!("{SCOPE_PREFIX}{}-{id}", hex::encode(&fingerprint(who)[..8]));
}

fn unscope_message_id(id: &mut String) {
    let mark =
        id.as_bytes().get(..SCOPE_BYTES).and_then(|it| it.strip_prefix(SCOPE_PREFIX.as_bytes()));
    if let Some([digits @ .., b'-']) = mark
        && digits.iter().all(u8::is_ascii_hexdigit)
    {
        id.drain(..SCOPE_BYTES);
    }
}

/// The agent's ids of tasks and contexts, each with the id that the gateway gave the caller for it.
#[derive(Default)]
pub(crate) struct Aliases {
    tasks: Vec<Alias>,
    contexts: Vec<Alias>,
}

struct Alias {
    named: String,
    upstream: String,
}

impl Aliases {
    pub(crate) fn add_task(&mut self, named: &str, upstream: &str) {
        add(&mut self.tasks, named, upstream);
    }

    pub(crate) fn add_context(&mut self, named: &str, upstream: &str) {
        add(&mut self.contexts, named, upstream);
    }

    pub(super) fn upstream_task(&self, named: &str) -> Option<String> {
        self.tasks.iter().find(|alias| alias.named == named).map(|alias| alias.upstream.clone())
    }

    /// Gives an answer the ids that its caller knows.
    pub(super) fn restore_response(&self, response: &mut Response) {
        match response {
            Response::Task(task)
            | Response::Sent(SendMessageResponse { payload: Some(Answer::Task(task)), .. }) => {
                self.restore_task(task)
            }
            Response::Sent(SendMessageResponse {
                payload: Some(Answer::Message(message)), ..
            }) => {
                self.restore_message(message);
            }
            _ => {}
        }
    }

    pub(crate) fn restore_event(&self, event: &mut StreamResponse) {
        match &mut event.payload {
            Some(Event::Task(task)) => self.restore_task(task),
            Some(Event::Message(message)) => self.restore_message(message),
            Some(Event::StatusUpdate(update)) => {
                self.restore_ids(&mut update.task_id, &mut update.context_id);
                self.restore_status(&mut update.status);
            }
            Some(Event::ArtifactUpdate(update)) => {
                self.restore_ids(&mut update.task_id, &mut update.context_id)
            }
            _ => {}
        }
    }

    pub(crate) fn restore_task(&self, task: &mut Task) {
        self.restore_ids(&mut task.id, &mut task.context_id);
        self.restore_status(&mut task.status);
        task.history.iter_mut().for_each(|message| self.restore_message(message));
    }

    fn restore_status(&self, status: &mut Option<TaskStatus>) {
        status
            .iter_mut()
            .flat_map(|status| &mut status.message)
            .for_each(|it| self.restore_message(it));
    }

    fn restore_message(&self, message: &mut Message) {
        unscope_message_id(&mut message.message_id);
        self.restore_ids(&mut message.task_id, &mut message.context_id);
        message.reference_task_ids.iter_mut().for_each(|id| restore(&self.tasks, id));
    }

    fn restore_ids(&self, task: &mut String, context: &mut String) {
        restore(&self.tasks, task);
        restore(&self.contexts, context);
    }
}

fn add(aliases: &mut Vec<Alias>, named: &str, upstream: &str) {
    if !upstream.is_empty() && aliases.iter().all(|alias| alias.named != named) {
        aliases.push(Alias { named: named.into(), upstream: upstream.into() });
    }
}

fn restore(aliases: &[Alias], id: &mut String) {
    if let Some(alias) = aliases.iter().find(|alias| alias.upstream == *id) {
        id.clone_from(&alias.named);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scoped(id: &str, caller: &str) -> String {
        let mut id = id.to_owned();
        scope_message_id(&mut id, &caller);
        id
    }

    #[test]
    fn callers_ids_differ_at_the_agent_and_come_back_as_they_were() {
        let uuid = uuid::Uuid::new_v4().to_string();
        assert_eq!(scoped(&uuid, "ada"), uuid);
        assert_ne!(scoped("1", "ada"), scoped("1", "bob"));
        assert_ne!(scoped(&scoped("1", "ada"), "bob"), scoped("1", "ada"));
        assert!(scoped(&"x".repeat(MAX_ID_BYTES), "ada").len() <= MAX_ID_BYTES);
        for id in ["1", "é".repeat(20).as_str(), &scoped("1", "bob")] {
            let mut at_agent = scoped(id, "ada");
            unscope_message_id(&mut at_agent);
            assert_eq!(at_agent, id);
        }
    }
}
