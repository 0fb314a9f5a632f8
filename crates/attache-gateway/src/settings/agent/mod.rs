//! What an operator says of an agent, in each form that it takes on its way in.
//!
//! | Type | Form |
//! |---|---|
//! | [`AgentSettings`] | As written in flags or the settings file. It names files and variables |
//! | [`AgentBody`] | As the admin API takes it. It holds their contents, and refuses unknown fields |
//! | [`StoredAgent`] | As the store keeps it. It keeps the fields of a newer gateway |
//! | [`AgentSpec`] | Checked, for the rest of the gateway. Exclusive choices are enums |

mod body;
mod capture;
mod headers;
mod patch;
mod replicas;
mod shown;
mod spec;
mod stored;
mod written;

pub use body::{AgentBody, AgentKind};
pub use capture::CaptureTime;
pub use headers::header_lines;
pub(crate) use patch::patched;
pub use replicas::ReplicaBody;
pub(crate) use replicas::{ReplicaSpec, with_weight};
pub(crate) use shown::shown_setting;
pub(crate) use spec::{AgentSpec, Program, Secret};
pub(crate) use stored::StoredAgent;
pub use written::AgentSettings;
