//! Finds what a dialect cannot carry of a value, and names it by JSON pointer.

use std::any::Any;
use std::fmt;

use crate::model::*;
use crate::{Binding, Dialect, Version};

/// The list is limited so that a receipt stays small whatever the call.
pub(crate) const MAX_LOSSES: usize = 64;
const MAX_POINTER_CHARS: usize = 200;
const MORE: &str = "(and more)";

/// JSON pointers, each once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Losses(Vec<String>);

impl Losses {
    /// Adds a pointer, unless it is there already or the list is full.
    pub fn add(&mut self, pointer: impl fmt::Display) {
        if self.0.last().is_some_and(|last| last == MORE) {
            return;
        }
        let mut pointer = pointer.to_string();
        let cut = pointer.char_indices().nth(MAX_POINTER_CHARS).map(|(end, _)| end);
        pointer.truncate(cut.unwrap_or(pointer.len()));
        match self.0.contains(&pointer) {
            false if self.0.len() < MAX_LOSSES => self.0.push(pointer),
            true if cut.is_none() => {}
            // Pointers that are cut to the same text would otherwise never fill the list.
            _ => self.0.push(MORE.into()),
        }
    }

    /// Adds each pointer of `other`.
    pub fn extend(&mut self, other: Self) {
        other.0.into_iter().for_each(|pointer| self.add(pointer));
    }

    /// The pointers, in the order in which they were added.
    pub fn as_slice(&self) -> &[String] {
        &self.0
    }
}

/// A place in a value. It lives on the stack, and becomes text only when something is lost there.
pub(crate) enum At<'a> {
    Root,
    Key(&'a At<'a>, &'a str),
    Index(&'a At<'a>, usize),
}

impl<'a> At<'a> {
    pub(crate) fn key(&'a self, key: &'a str) -> Self {
        Self::Key(self, key)
    }

    pub(crate) fn index(&'a self, index: usize) -> Self {
        Self::Index(self, index)
    }
}

impl fmt::Display for At<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Key(parent, key) => {
                // A huge key would otherwise be copied once for each thing lost under it.
                let key = &key[..key.floor_char_boundary(MAX_POINTER_CHARS)];
                write!(f, "{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
            }
            Self::Index(parent, index) => write!(f, "{parent}/{index}"),
        }
    }
}

pub(crate) struct Audit<'a> {
    /// `None` when a 0.3 value is on its way into the model.
    pub(crate) target: Option<Dialect>,
    pub(crate) losses: &'a mut Losses,
}

impl Audit<'_> {
    pub(crate) fn lose(&mut self, at: &At<'_>) {
        self.losses.add(at);
    }

    pub(crate) fn lose_if(&mut self, lost: bool, at: &At<'_>) {
        if lost {
            self.lose(at);
        }
    }

    pub(crate) fn is_protobuf(&self) -> bool {
        self.target.is_some_and(|target| target.binding == Binding::Grpc)
    }

    fn is_current(&self) -> bool {
        self.target.is_some_and(|target| target.version == Version::V1_0)
    }

    pub(crate) fn keeps_unknown_json(&self) -> bool {
        self.is_current() && !self.is_protobuf()
    }

    pub(crate) fn keeps_unknown_protobuf(&self) -> bool {
        self.is_current() && self.is_protobuf()
    }

    pub(crate) fn unknown_enum(&mut self, at: &At<'_>, is_number: bool) {
        let kept = self.keeps_unknown_json() || (self.is_current() && is_number);
        self.lose_if(!kept && self.target.is_some(), at);
    }

    /// Applies what is known of one type of message, whose fields are then audited one by one.
    #[inline]
    pub(crate) fn inspect(&mut self, record: &dyn Any, at: &At<'_>) {
        match self.target {
            None => crate::v03::inspect_incoming(record, at, self),
            Some(Dialect { binding, version: Version::V0_3 }) => {
                self.inspect_for_03(record, binding, at)
            }
            Some(_) => {}
        }
    }

    fn inspect_for_03(&mut self, record: &dyn Any, binding: Binding, at: &At<'_>) {
        let uses_proto_model = binding != Binding::JsonRpc;
        let mut check = |lost, key| self.lose_if(lost, &at.key(key));
        if let Some(part) = record.downcast_ref::<Part>() {
            let is_file = matches!(part.content, Some(Content::Raw(_) | Content::Url(_)));
            check(!is_file && !part.filename.is_empty(), "filename");
            check(!is_file && !part.media_type.is_empty(), "mediaType");
            // It travels wrapped in an object, which only some readers undo.
            let bare =
                matches!(&part.content, Some(Content::Data(d)) if !d.as_str().starts_with('{'));
            check(bare, "data");
            // The wrapper's mark goes in the metadata, and takes an empty one away with it.
            check(bare && part.metadata == Some(crate::JsonObject::default()), "metadata");
            // It becomes an empty text, for 0.3 readers refuse a part with no content.
            self.lose_if(part.content.is_none() && part.unknown.is_empty(), at);
        } else if let Some(message) = record.downcast_ref::<Message>() {
            check(uses_proto_model && !message.reference_task_ids.is_empty(), "referenceTaskIds");
            check(message.role == Role::Unspecified, "role");
        } else if let Some(configuration) = record.downcast_ref::<SendMessageConfiguration>() {
            check(uses_proto_model && configuration.history_length == Some(0), "historyLength");
            let push = configuration.task_push_notification_config.as_ref();
            let names_task = push.is_some_and(|push| !push.task_id.is_empty());
            self.lose_if(names_task, &at.key("taskPushNotificationConfig").key("taskId"));
        } else if let Some(get) = record.downcast_ref::<GetTaskRequest>() {
            check(binding == Binding::Grpc && get.history_length == Some(0), "historyLength");
        } else if let Some(cancel) = record.downcast_ref::<CancelTaskRequest>() {
            check(uses_proto_model && cancel.metadata.is_some(), "metadata");
        } else if let Some(list) = record.downcast_ref::<ListTaskPushNotificationConfigsRequest>() {
            check(!uses_proto_model && list.page_size != 0, "pageSize");
            check(!uses_proto_model && !list.page_token.is_empty(), "pageToken");
        } else if let Some(page) = record.downcast_ref::<ListTaskPushNotificationConfigsResponse>()
        {
            check(!uses_proto_model && !page.next_page_token.is_empty(), "nextPageToken");
        }
    }
}
