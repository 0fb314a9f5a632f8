//! Push configs, and the notifications that reach the receiver (§3.1.7 to §3.1.10, §4.3.3).

use std::time::Duration;

use attache_protocol::*;
use attache_transport::internal::media_type;
use serde_json::Value;

use crate::conformance::catalogue::Id;
use crate::conformance::probe::Probe;
use crate::conformance::receiver::{Receiver, Visit};
use crate::conformance::sheet::Verdict;
use crate::conformance::wire::view::{self, Kind, items, text};
use crate::conformance::wire::{Answer, Ask, Class, new_id};

/// How much later than its neighbour a deleted webhook is still expected to be called.
const STRAGGLERS: Duration = Duration::from_millis(300);
const NAME_AN_ADDRESS: &str = "`attache check --receiver-url` names an address that it can call";

/// One webhook that comes with the message and stays, and one that is added and deleted.
pub(super) struct Webhooks<'a> {
    probe: &'a Probe<'a>,
    receiver: &'a Receiver,
    base: String,
    /// Each is the config's id and the end of its URL.
    kept: String,
    passing: String,
    credentials: String,
    /// Whether the second was deleted while the task was still open.
    was_deleted: bool,
}

impl<'a> Webhooks<'a> {
    pub(super) fn new(
        probe: &'a Probe<'a>,
        receiver: Option<&'a Receiver>,
        is_local: bool,
    ) -> Option<Self> {
        let receiver = receiver.filter(|_| probe.card.pushes())?;
        let base = match &probe.plan.receiver_url {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None if is_local => format!("http://{}", receiver.address),
            None => {
                probe.sheet.skip_area(
                    "push.",
                    &format!("the agent is not on this machine; {NAME_AN_ADDRESS}"),
                );
                return None;
            }
        };
        Some(Self {
            probe,
            receiver,
            base,
            kept: new_id(),
            passing: new_id(),
            credentials: new_id(),
            was_deleted: false,
        })
    }

    fn config(&self, name: &str) -> TaskPushNotificationConfig {
        let proof =
            AuthenticationInfo::default().with_scheme("Bearer").with_credentials(&self.credentials);
        let config = TaskPushNotificationConfig::default().with_id(name).with_token(new_id());
        config.with_url(format!("{}/{name}", self.base)).with_authentication(proof)
    }

    pub(super) fn inline(&self) -> TaskPushNotificationConfig {
        self.config(&self.kept)
    }

    fn tests_privacy(&self) -> bool {
        self.probe.plan.private_addresses && self.probe.plan.receiver_url.is_none()
    }

    /// The agent refused a message with the webhook, and took it without.
    pub(super) fn note_refusal(&self, answer: &Answer) {
        let probe = self.probe;
        if answer.class() == Class::Crashed {
            probe.note(
                Id::PushCreate,
                answer,
                Verdict::Fail(format!("a message with a config got {answer}")),
            );
        } else if self.tests_privacy() {
            probe.note(Id::PrivateWebhook, answer, Verdict::Pass);
        }
        probe.sheet.skip_area(
            "push.",
            &format!("the agent refuses the receiver's address ({answer}); {NAME_AN_ADDRESS}"),
        );
    }

    /// Creates, reads, lists and deletes a config.
    pub(super) async fn manage(&mut self, task: &str) {
        let (probe, config) = (self.probe, self.config(&self.passing).with_task_id(task));
        let url = config.url.clone();
        let is_ours = |result: &Value| view::config(result)["url"] == *url;
        let expecting = |id, holds: bool, answer: Answer, wanted: &str| {
            let problem = format!("expected {wanted}, got {answer}");
            (id, Verdict::require(holds, problem), answer)
        };
        let created = probe.call(Ask::new(Request::CreateTaskPushNotificationConfig(config))).await;
        let id = text(view::config(created.result()), "id").to_owned();
        let is_made = is_ours(created.result()) && !id.is_empty();
        let mut steps = vec![expecting(Id::PushCreate, is_made, created, "the config with an id")];
        if is_made {
            let read = probe.call(Ask::get_config(task, &id)).await;
            steps.push(expecting(
                Id::PushGet,
                is_ours(read.result()),
                read,
                "the config that was asked for",
            ));
            let list = ListTaskPushNotificationConfigsRequest::default().with_task_id(task);
            let list = probe.call(Ask::new(Request::ListTaskPushNotificationConfigs(list))).await;
            let configs =
                list.result().as_array().map_or(items(list.result(), "configs"), Vec::as_slice);
            steps.push(expecting(
                Id::PushList,
                configs.iter().any(is_ours),
                list,
                "a list with the new config",
            ));

            let delete =
                DeleteTaskPushNotificationConfigRequest::default().with_task_id(task).with_id(&id);
            let delete = || Ask::new(Request::DeleteTaskPushNotificationConfig(delete.clone()));
            let deleted = probe.call(delete()).await;
            if deleted.class() == Class::Served {
                let read = probe.call(Ask::get_config(task, &id)).await;
                steps.push(expecting(
                    Id::PushDelete,
                    !is_ours(read.result()),
                    read,
                    "an error for the deleted config",
                ));
                if probe.has(Id::PushDeleteTwice) {
                    // Not finding it has the same effect, which is all that §3.1.10 asks.
                    let again = probe.call(delete()).await;
                    let is_harmless = matches!(again.class(), Class::Served | Class::NotFound);
                    steps.push(expecting(
                        Id::PushDeleteTwice,
                        is_harmless,
                        again,
                        "a confirmation",
                    ));
                }
                self.was_deleted = true;
            } else {
                steps.push(expecting(Id::PushDelete, false, deleted, "a confirmation"));
            }
        }
        // A config need last only as long as its task.
        let has_ended = view::has_ended(probe.call(Ask::get(task)).await.result());
        self.was_deleted &= !has_ended;
        for (id, verdict, answer) in steps {
            let is_gone = answer.class().is_callers_error()
                || id == Id::PushList && answer.class() == Class::Served;
            if has_ended && is_gone && !verdict.passed() {
                probe.sheet.skip(&[id], "the task had ended, and its configs may end with it");
            } else {
                probe.note(id, &answer, verdict);
            }
        }
    }

    pub(super) async fn judge_deliveries(&self, task: &Value) {
        let (probe, patience) = (self.probe, self.probe.plan.timeout);
        let tells_the_end = |visit: &Visit| view::has_ended(&visit.json);
        let awaited = |visit: &Visit| !view::has_ended(task) || tells_the_end(visit);
        let visits = self.receiver.visits(&self.kept, patience, awaited).await;
        let config = format!("A message with the push config for {}/{}", self.base, self.kept);
        let note = |id, verdict, visit: Option<&Visit>| {
            let exhibit = || {
                Some((config.clone(), visit.map(|visit| visit.shown.clone()).unwrap_or_default()))
            };
            probe.sheet.note(id, verdict, exhibit);
        };
        let Some(first) = visits.first() else {
            // A port published on loopback may lead into a container, whose loopback is its own.
            let is_in_reach = probe.plan.receiver_url.is_some() || self.receiver.was_reached();
            let verdict = match view::is_settled(task) {
                false => Verdict::skip("the task did not change in time"),
                true if !is_in_reach => Verdict::skip(format!(
                    "nothing came, and nothing shows that the agent can reach the receiver; {NAME_AN_ADDRESS}"
                )),
                true if self.tests_privacy() => {
                    Verdict::skip("the agent does not call a loopback address")
                }
                true => Verdict::Fail(format!(
                    "nothing came within {patience:?} of the task being {}",
                    view::state(task)
                )),
            };
            note(Id::Delivery, verdict, None);
            if self.tests_privacy() {
                let reason = "the address was neither refused nor called";
                probe.sheet.skip(&[Id::PrivateWebhook], reason);
            }
            return probe.sheet.skip(
                &[Id::PushAuth, Id::PushPayload, Id::PushType, Id::PushStops],
                "no notification came",
            );
        };
        note(Id::Delivery, Verdict::Pass, None);
        if self.tests_privacy() {
            note(
                Id::PrivateWebhook,
                Verdict::Fail("the agent called a loopback address".into()),
                Some(first),
            );
        }
        for visit in &visits {
            let given = visit
                .headers
                .get("authorization")
                .and_then(|value| value.to_str().ok()?.split_once(' '));
            let is_proven = given.is_some_and(|(scheme, rest)| {
                scheme.eq_ignore_ascii_case("bearer") && rest == self.credentials
            });
            note(
                Id::PushAuth,
                Verdict::require(is_proven, "a notification lacks the config's credentials"),
                Some(visit),
            );
            let kind = media_type(&visit.headers);
            note(
                Id::PushType,
                Verdict::require(kind == "application/a2a+json", format!("its type is {kind:?}")),
                Some(visit),
            );
            note(Id::PushPayload, self.payload(&visit.json, text(task, "id")), Some(visit));
        }
        if self.was_deleted && visits.iter().any(|visit| tells_the_end(visit)) {
            let late = self.receiver.visits(&self.passing, STRAGGLERS, tells_the_end).await;
            let late = late.iter().find(|visit| tells_the_end(visit));
            let problem = "a deleted webhook was told of the task's end, which came later";
            note(
                Id::PushStops,
                Verdict::require(late.is_none(), problem),
                late.map(|visit| &**visit),
            );
        } else {
            probe.sheet.skip(&[Id::PushStops], "no notification was due after a deletion");
        }
    }

    fn payload(&self, json: &Value, task: &str) -> Verdict {
        if !self.probe.is_current() {
            return Verdict::require(
                json["id"] == task && json["status"].is_object(),
                "a notification is not the 0.3 Task",
            );
        }
        let (kind, members) =
            (view::payload(json).0, json.as_object().map_or(0, |members| members.len()));
        let is_of_task =
            kind == Kind::Message || kind != Kind::Unknown && view::task_id(json) == task;
        Verdict::require(
            members == 1 && is_of_task,
            "a notification is not a StreamResponse of the task",
        )
    }
}
