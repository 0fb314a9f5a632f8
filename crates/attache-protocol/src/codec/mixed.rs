//! Reads an answer whose objects are not all in the shapes of the dialect that was spoken.
//!
//! Each object is recognised by its own fields and rewritten as 1.0. Values stay JSON text
//! throughout, so no number or key order changes.

use crate::runtime::In;
use crate::v03::{proto, rpc};
use crate::{Binding, Dialect, Json, JsonObject, Operation, Part, Version};

/// The answer as 1.0 JSON.
pub(super) struct Rewritten {
    pub(super) json: Json,
    /// It is a status update that says `final: true`, for which 1.0 has no field.
    pub(super) is_final: bool,
}

/// `None` if `payload` has no shape that is foreign to `dialect`, or cannot be recognised.
pub(super) fn rewrite(dialect: Dialect, operation: Operation, payload: &[u8]) -> Option<Rewritten> {
    let spoken = match (dialect.version, dialect.binding) {
        (_, Binding::Grpc) => return None,
        (Version::V0_3, Binding::JsonRpc) => Model::OldRpc,
        (Version::V0_3, _) => Model::OldProto,
        _ => Model::Current,
    };
    let mut rewriter = Rewriter { spoken, is_mixed: false, is_final: false };
    let answer: Json = serde_json::from_slice(payload).ok()?;
    let json = match operation {
        Operation::SendMessage | Operation::SendStreamingMessage | Operation::SubscribeToTask => {
            rewriter.event(&answer)?
        }
        Operation::GetTask | Operation::CancelTask => rewriter.lone_task(&answer)?,
        Operation::ListTasks => rewriter.page(&answer)?,
        _ => return None,
    };
    rewriter.is_mixed.then_some(Rewritten { json, is_final: rewriter.is_final })
}

/// The three data models that A2A has in JSON.
#[derive(Clone, Copy, PartialEq)]
enum Model {
    Current,
    OldRpc,
    OldProto,
}

struct Rewriter {
    spoken: Model,
    is_mixed: bool,
    is_final: bool,
}

type Rewrite = fn(&mut Rewriter, &Json) -> Option<Json>;

/// Each kind of event: its key in 1.0, its `kind` in 0.3, a field that only it has, and its rewriter.
const EVENTS: [(&str, &str, &str, Rewrite); 4] = [
    ("message", "message", "parts", Rewriter::message),
    ("artifactUpdate", "artifact-update", "artifact", Rewriter::artifact_update),
    ("task", "task", "id", Rewriter::task),
    ("statusUpdate", "status-update", "status", Rewriter::status_update),
];

impl Rewriter {
    /// Notes a shape that only these models have.
    fn saw(&mut self, models: &[Model]) {
        self.is_mixed |= !models.contains(&self.spoken);
    }

    fn event(&mut self, json: &Json) -> Option<Json> {
        let object = Object::of(json)?;
        let kind = object.get("kind").and_then(|kind| kind.to::<String>().ok());
        let wrapped = EVENTS.iter().find_map(|event| Some((event, object.get(event.0)?)));
        let (&(key, .., rewrite), inner) = match wrapped {
            Some(wrapped) => {
                self.saw(&[Model::Current, Model::OldProto]);
                wrapped
            }
            None => {
                self.saw(&[Model::OldRpc]);
                let is_it = |event: &&(&str, &str, &str, Rewrite)| match &kind {
                    Some(kind) => kind == event.1,
                    None => object.get(event.2).is_some(),
                };
                (EVENTS.iter().find(is_it)?, json)
            }
        };
        Some(Object(vec![(key.into(), rewrite(self, inner)?)]).into())
    }

    fn lone_task(&mut self, json: &Json) -> Option<Json> {
        let object = Object::of(json)?;
        let wrapped = object.get("task").filter(|_| object.get("id").is_none());
        self.is_mixed |= wrapped.is_some();
        self.task(wrapped.unwrap_or(json))
    }

    fn page(&mut self, json: &Json) -> Option<Json> {
        let mut page = Object::of(json)?;
        self.each(&mut page, "tasks", Self::task)?;
        Some(page.into())
    }

    fn task(&mut self, json: &Json) -> Option<Json> {
        let mut task = self.untagged(json)?;
        self.one(&mut task, "status", Self::status)?;
        self.each(&mut task, "artifacts", Self::artifact)?;
        self.each(&mut task, "history", Self::message)?;
        Some(task.into())
    }

    fn status_update(&mut self, json: &Json) -> Option<Json> {
        let mut update = self.untagged(json)?;
        if let Some(is_final) = update.take("final") {
            self.saw(&[Model::OldRpc, Model::OldProto]);
            self.is_final = is_final.as_str() == "true";
        }
        self.one(&mut update, "status", Self::status)?;
        Some(update.into())
    }

    fn artifact_update(&mut self, json: &Json) -> Option<Json> {
        let mut update = self.untagged(json)?;
        self.one(&mut update, "artifact", Self::artifact)?;
        Some(update.into())
    }

    fn status(&mut self, json: &Json) -> Option<Json> {
        let mut status = Object::of(json)?;
        self.one(&mut status, "message", Self::message)?;
        Some(status.into())
    }

    fn artifact(&mut self, json: &Json) -> Option<Json> {
        let mut artifact = Object::of(json)?;
        self.each(&mut artifact, "parts", Self::part)?;
        Some(artifact.into())
    }

    fn message(&mut self, json: &Json) -> Option<Json> {
        let mut message = self.untagged(json)?;
        if message.get("parts").is_some() {
            self.saw(&[Model::Current, Model::OldRpc]);
        } else if let Some(parts) = message.take("content") {
            self.saw(&[Model::OldProto]);
            message.take("parts");
            message.0.push(("parts".into(), parts));
        }
        self.each(&mut message, "parts", Self::part)?;
        Some(message.into())
    }

    fn part(&mut self, json: &Json) -> Option<Json> {
        let mut part = Object::of(json)?;
        let has = |object: &Object, keys: &[&str]| keys.iter().any(|key| object.get(key).is_some());
        let is_tagged = part.take("kind").or(part.take("type")).is_some();
        if is_tagged {
            self.saw(&[Model::OldRpc]);
        }
        if has(&part, &["url", "raw", "filename", "mediaType"]) {
            self.saw(&[Model::Current]);
            if !has(&part, &["file"]) {
                return Some(part.into());
            }
        }
        let file = part.get("file").and_then(Object::of);
        let old: Part = match file {
            Some(file) if has(&file, &["fileWithUri", "fileWithBytes"]) => {
                self.saw(&[Model::OldProto]);
                json.to::<In<proto::Part>>().ok()?.0.into()
            }
            Some(_) => {
                self.saw(&[Model::OldRpc]);
                json.to::<In<rpc::Part>>().ok()?.0.into()
            }
            None if is_tagged && has(&part, &["data"]) => json.to::<In<rpc::Part>>().ok()?.0.into(),
            // Only this model wraps data in a second `data`, and anywhere else that is the data.
            None if self.spoken == Model::OldProto && part.has_wrapped_data() => {
                json.to::<In<proto::Part>>().ok()?.0.into()
            }
            None => return Some(part.into()),
        };
        Json::new(&old).ok()
    }

    /// The object without the `kind` by which 0.3 over JSON-RPC names its type.
    fn untagged(&mut self, json: &Json) -> Option<Object> {
        let mut object = Object::of(json)?;
        if object.take("kind").is_some() {
            self.saw(&[Model::OldRpc]);
        }
        Some(object)
    }

    fn one(&mut self, object: &mut Object, key: &str, rewrite: Rewrite) -> Option<()> {
        if let Some(value) = object.get_mut(key) {
            *value = rewrite(self, value)?;
        }
        Some(())
    }

    fn each(&mut self, object: &mut Object, key: &str, rewrite: Rewrite) -> Option<()> {
        if let Some(list) = object.get_mut(key) {
            let items = list.to::<Vec<Json>>().ok()?;
            let items: Option<Vec<_>> = items.iter().map(|item| rewrite(self, item)).collect();
            *list = Json::new(&items?).ok()?;
        }
        Some(())
    }
}

/// The members of a JSON object. One that is `null` counts as absent.
struct Object(Vec<(String, Json)>);

impl Object {
    fn of(json: &Json) -> Option<Self> {
        Some(Self(JsonObject::try_from(json.clone()).ok()?.members()))
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.0.iter().position(|(name, value)| name == key && value.as_str() != "null")
    }

    fn get(&self, key: &str) -> Option<&Json> {
        self.position(key).map(|index| &self.0[index].1)
    }

    fn get_mut(&mut self, key: &str) -> Option<&mut Json> {
        self.position(key).map(|index| &mut self.0[index].1)
    }

    /// Removes the member, also if it is `null`.
    fn take(&mut self, key: &str) -> Option<Json> {
        let value = self.get(key).cloned();
        self.0.retain(|(name, _)| name != key);
        value
    }

    fn has_wrapped_data(&self) -> bool {
        let inner = self.get("data").and_then(Self::of);
        inner.is_some_and(|inner| inner.0.len() == 1 && inner.get("data").is_some())
    }
}

impl From<Object> for Json {
    fn from(object: Object) -> Self {
        JsonObject::from_members(&object.0).into()
    }
}
