//! A request that goes on to a server: a tool call, or its like for a prompt, a resource or a completion.

use attache_protocol::JsonObject;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Fields, List, to_json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Method {
    #[default]
    CallTool,
    GetPrompt,
    ReadResource,
    CompletePrompt,
    CompleteTemplate,
}

impl Method {
    /// One for each name.
    pub(crate) const NAMED: [Self; 4] =
        [Self::CallTool, Self::GetPrompt, Self::ReadResource, Self::CompletePrompt];

    /// On the wire, and the `operation` in receipts and rules.
    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::CallTool => "tools/call",
            Self::GetPrompt => "prompts/get",
            Self::ReadResource => "resources/read",
            Self::CompletePrompt | Self::CompleteTemplate => "completion/complete",
        }
    }

    /// The list that has what it asks for.
    pub(crate) fn list(self) -> List {
        match self {
            Self::CallTool => List::Tools,
            Self::GetPrompt | Self::CompletePrompt => List::Prompts,
            Self::ReadResource => List::Resources,
            Self::CompleteTemplate => List::Templates,
        }
    }

    pub(crate) fn completes(self) -> bool {
        matches!(self, Self::CompletePrompt | Self::CompleteTemplate)
    }
}

/// In the server's own names.
#[derive(Clone, Default)]
pub(crate) struct Params {
    pub(crate) method: Method,
    /// The `name` in the server's list. It is empty for a resource that is not listed.
    pub(crate) name: String,
    /// Of a tool or a prompt. For a resource or a completion they are the request's own members.
    pub(crate) arguments: Option<JsonObject>,
    pub(crate) meta: Fields,
    /// Set if this goes on after the server's questions.
    pub(crate) answers: Option<JsonObject>,
    /// What the server asked to have repeated with the answers.
    pub(crate) state: Option<String>,
}

impl Params {
    pub(crate) fn arguments_value(&self) -> Value {
        self.arguments.as_ref().and_then(|it| it.to().ok()).unwrap_or_default()
    }

    /// The name, URI or URI template by which the server knows what is asked for.
    pub(crate) fn id(&self) -> String {
        let pointer = match self.method {
            Method::ReadResource => "/uri",
            Method::CompleteTemplate => "/ref/uri",
            _ => return self.name.clone(),
        };
        self.arguments_value().pointer(pointer).and_then(Value::as_str).unwrap_or_default().into()
    }

    /// The members of the request, but for `_meta`.
    pub(crate) fn fields(&self) -> Fields {
        let mut fields = match self.method {
            Method::CallTool | Method::GetPrompt => {
                let arguments = self.arguments.clone().map(|it| ("arguments".into(), it.into()));
                arguments.into_iter().chain([("name".into(), to_json(&self.name))]).collect()
            }
            _ => self.arguments.as_ref().and_then(|it| it.to::<Fields>().ok()).unwrap_or_default(),
        };
        fields.extend(self.answers.clone().map(|it| ("inputResponses".into(), it.into())));
        fields.extend(self.state.as_ref().map(|it| ("requestState".into(), to_json(it))));
        fields
    }
}
