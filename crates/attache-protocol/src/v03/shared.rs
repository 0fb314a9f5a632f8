//! The conversions that 0.3's two data models, `rpc` and `proto`, have in common.

/// The conversions that read the same in both data models, given each model's names for the types.
macro_rules! shared_conversions {
    ($status:ident, $artifact:ident, $push:ident, $authentication:ident, $page:ident) => {
        impl From<&v1::Artifact> for Artifact {
            fn from(artifact: &v1::Artifact) -> Self {
                Self {
                    artifact_id: artifact.artifact_id.clone(),
                    name: artifact.name.clone(),
                    description: artifact.description.clone(),
                    parts: each(&artifact.parts),
                    metadata: artifact.metadata.clone(),
                    extensions: artifact.extensions.clone(),
                    ..Self::default()
                }
            }
        }

        impl From<Artifact> for v1::Artifact {
            fn from(old: Artifact) -> Self {
                Self {
                    artifact_id: old.artifact_id,
                    name: old.name,
                    description: old.description,
                    parts: each(old.parts),
                    metadata: old.metadata,
                    extensions: old.extensions,
                    ..Self::default()
                }
            }
        }

        impl From<&v1::Task> for Task {
            fn from(task: &v1::Task) -> Self {
                Self {
                    id: task.id.clone(),
                    context_id: task.context_id.clone(),
                    status: task.status.as_ref().map(Into::into),
                    artifacts: each(&task.artifacts),
                    history: each(&task.history),
                    metadata: task.metadata.clone(),
                    ..Self::blank()
                }
            }
        }

        impl From<Task> for v1::Task {
            fn from(old: Task) -> Self {
                Self {
                    id: old.id,
                    context_id: old.context_id,
                    status: old.status.map(Into::into),
                    artifacts: each(old.artifacts),
                    history: each(old.history),
                    metadata: old.metadata,
                    ..Self::default()
                }
            }
        }

        impl From<&v1::TaskStatusUpdateEvent> for $status {
            fn from(update: &v1::TaskStatusUpdateEvent) -> Self {
                Self {
                    task_id: update.task_id.clone(),
                    context_id: update.context_id.clone(),
                    status: update.status.as_ref().map(Into::into),
                    r#final: update.status.as_ref().is_some_and(|status| status.state.is_settled())
                        || super::last_event::is_marked_final(update),
                    metadata: super::last_event::without_mark(update),
                    ..Self::blank()
                }
            }
        }

        impl From<$status> for v1::Event {
            fn from(old: $status) -> Self {
                let mut update = v1::TaskStatusUpdateEvent {
                    task_id: old.task_id,
                    context_id: old.context_id,
                    status: old.status.map(Into::into),
                    metadata: old.metadata,
                    ..Default::default()
                };
                if old.r#final {
                    super::last_event::mark_final(&mut update);
                }
                Self::StatusUpdate(update)
            }
        }

        impl From<&v1::TaskArtifactUpdateEvent> for $artifact {
            fn from(update: &v1::TaskArtifactUpdateEvent) -> Self {
                Self {
                    task_id: update.task_id.clone(),
                    context_id: update.context_id.clone(),
                    artifact: update.artifact.as_ref().map(Into::into),
                    append: update.append,
                    last_chunk: update.last_chunk,
                    metadata: update.metadata.clone(),
                    ..Self::blank()
                }
            }
        }

        impl From<$artifact> for v1::Event {
            fn from(old: $artifact) -> Self {
                Self::ArtifactUpdate(v1::TaskArtifactUpdateEvent {
                    task_id: old.task_id,
                    context_id: old.context_id,
                    artifact: old.artifact.map(Into::into),
                    append: old.append,
                    last_chunk: old.last_chunk,
                    metadata: old.metadata,
                    ..Default::default()
                })
            }
        }

        impl From<&v1::TaskPushNotificationConfig> for $push {
            fn from(config: &v1::TaskPushNotificationConfig) -> Self {
                let authentication = config.authentication.as_ref().map(|info| $authentication {
                    schemes: [info.scheme.clone()].into_iter().filter(|s| !s.is_empty()).collect(),
                    credentials: info.credentials.clone(),
                    ..Default::default()
                });
                Self {
                    id: config.id.clone(),
                    url: config.url.clone(),
                    token: config.token.clone(),
                    authentication,
                    ..Self::default()
                }
            }
        }

        impl From<$push> for v1::TaskPushNotificationConfig {
            fn from(old: $push) -> Self {
                let authentication = old.authentication.map(|info| v1::AuthenticationInfo {
                    scheme: info.schemes.into_iter().next().unwrap_or_default(),
                    credentials: info.credentials,
                    ..Default::default()
                });
                Self {
                    id: old.id,
                    url: old.url,
                    token: old.token,
                    authentication,
                    ..Self::default()
                }
            }
        }

        impl From<&v1::ListTasksResponse> for $page {
            fn from(page: &v1::ListTasksResponse) -> Self {
                Self {
                    tasks: each(&page.tasks),
                    next_page_token: page.next_page_token.clone(),
                    page_size: page.page_size,
                    total_size: page.total_size,
                    ..Self::default()
                }
            }
        }

        impl From<$page> for v1::ListTasksResponse {
            fn from(old: $page) -> Self {
                Self {
                    tasks: each(old.tasks),
                    next_page_token: old.next_page_token,
                    page_size: old.page_size,
                    total_size: old.total_size,
                    ..Self::default()
                }
            }
        }
    };
}

pub(super) use shared_conversions;

/// An object with nothing set but its `kind`, in the data model that has one.
pub(super) trait Blank: Default {
    fn blank() -> Self {
        Self::default()
    }
}
