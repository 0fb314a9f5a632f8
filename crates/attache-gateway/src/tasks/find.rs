//! Finds the task of a message that the agent has not answered yet.

use attache_protocol::{Error, ErrorKind, ListTasksRequest, Request, Response, Task, TaskState};

use super::{Session, ids, wrong_answer};

const PAGE_SIZE: i32 = 100;
const MAX_PAGES: usize = 10;

/// Fails if the agent cannot list its tasks, or leaves their history out.
pub(crate) async fn find_by_message(
    session: &Session,
    message_id: &str,
) -> Result<Option<Task>, Error> {
    let mut sent_id = message_id.to_owned();
    ids::scope_message_id(&mut sent_id, &session.sender());
    let (mut found, mut lacks_history) = (Vec::new(), false);
    for state in [TaskState::Submitted, TaskState::Working] {
        let mut list = ListTasksRequest::default().with_status(state).with_page_size(PAGE_SIZE);
        for _ in 0..MAX_PAGES {
            let listed = session.ask_once(Request::ListTasks(list.clone()).into()).await?;
            let Response::Tasks(page) = listed else { return Err(wrong_answer()) };
            lacks_history |= page.tasks.iter().any(|task| task.history.is_empty());
            let began_with_it =
                |task: &Task| task.history.iter().any(|it| it.message_id == sent_id);
            found.extend(page.tasks.into_iter().filter(began_with_it));
            list.page_token = page.next_page_token;
            if list.page_token.is_empty() {
                break;
            }
        }
    }
    // Another caller may have used the same UUID, and its task must not be taken for this one.
    found.dedup_by(|a, b| a.id == b.id);
    match found.len() {
        1 => Ok(found.pop()),
        0 if !lacks_history => Ok(None),
        _ => Err(Error::new(
            ErrorKind::UnsupportedOperation,
            "the list does not show which task it is",
        )),
    }
}
