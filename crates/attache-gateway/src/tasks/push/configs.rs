//! The four operations on push configs.

use attache_protocol::*;
use attache_store::TaskKey;

use super::webhooks::{WatchRecord, Webhook};
use crate::problem::{invalid, store_failed};
use crate::tasks::Session;

const MAX_WEBHOOKS: usize = 10;
const MAX_CONFIG_BYTES: usize = 16 << 10;

/// A config as any read shows it.
fn without_credentials(mut config: TaskPushNotificationConfig) -> TaskPushNotificationConfig {
    config.authentication.iter_mut().for_each(|authentication| authentication.credentials.clear());
    if let Some(mut url) = url::Url::parse(&config.url).ok().filter(|url| url.password().is_some())
    {
        let _ = url.set_password(None);
        config.url = url.into();
    }
    config.with_token("").with_tenant("")
}

pub(crate) async fn manage_push(session: &Session, request: Request) -> Result<Response, Error> {
    let response = if session.fills_gaps() {
        keep_configs(session, request).await?
    } else {
        session.ask_once(request.into()).await?
    };
    Ok(match response {
        Response::PushConfig(config) => Response::PushConfig(without_credentials(config)),
        Response::PushConfigs(mut page) => {
            let configs = std::mem::take(&mut page.configs);
            Response::PushConfigs(page.with_configs(configs.into_iter().map(without_credentials)))
        }
        other => other,
    })
}

async fn keep_configs(session: &Session, request: Request) -> Result<Response, Error> {
    let (webhooks, key) =
        (&session.tasks().webhooks, session.key(request.task_id().unwrap_or_default()));
    session.confirm_task_access(&key.task).await?;
    let mut configs = webhooks.of_task(&key).await?.into_iter().map(|webhook| webhook.config);
    match request {
        Request::CreateTaskPushNotificationConfig(config) => {
            add_config(session, config).await.map(Response::PushConfig)
        }
        Request::GetTaskPushNotificationConfig(get) => {
            // 0.3 clients leave the id out, in one way or another, when a task has one config.
            let any = ["", "None"].contains(&get.id.as_str());
            let missing = || {
                Error::new(
                    ErrorKind::TaskNotFound,
                    format!("task {:?} has no push config {:?}", key.task, get.id),
                )
            };
            configs
                .find(|config| any || config.id == get.id)
                .map(Response::PushConfig)
                .ok_or_else(missing)
        }
        Request::ListTaskPushNotificationConfigs(list) => {
            let mut rest = configs.filter(|config| config.id > list.page_token);
            let size =
                usize::try_from(list.page_size).ok().filter(|size| *size > 0).unwrap_or(usize::MAX);
            let page = ListTaskPushNotificationConfigsResponse::default()
                .with_configs(rest.by_ref().take(size));
            let next = rest.next().and(page.configs.last()).map(|last| last.id.clone());
            Ok(Response::PushConfigs(page.with_next_page_token(next.unwrap_or_default())))
        }
        Request::DeleteTaskPushNotificationConfig(delete) => {
            let watch = webhooks.watch(&key).await?;
            webhooks.store.remove_push_config(&key, &delete.id).await.map_err(store_failed)?;
            if let Some((_, sealed)) = watch
                && webhooks.of_task(&key).await?.is_empty()
            {
                webhooks.store.remove_watch(&key, &sealed).await.map_err(store_failed)?;
                webhooks.changed.notify_one();
            }
            Ok(Response::Deleted)
        }
        other => Err(Error::new(
            ErrorKind::UnsupportedOperation,
            format!("the gateway does not relay {}", other.operation()),
        )),
    }
}

pub(in crate::tasks) async fn add_config(
    session: &Session,
    mut config: TaskPushNotificationConfig,
) -> Result<TaskPushNotificationConfig, Error> {
    let (webhooks, key) = (&session.tasks().webhooks, session.key(&config.task_id));
    let version = session.call().dialect().map_or(Version::V1_0, |dialect| dialect.version);
    if config.id.is_empty() {
        // In 0.3 this is "set", and setting twice without an id replaces.
        config.id = if version == Version::V0_3 {
            key.task.replace('/', "-")
        } else {
            uuid::Uuid::new_v4().to_string()
        };
    }
    super::deliver::headers(&config, version)?;
    if webhooks.of_task(&key).await?.iter().filter(|other| other.config.id != config.id).count()
        >= MAX_WEBHOOKS
    {
        return Err(invalid(format!(
            "the task is at the limit of {MAX_WEBHOOKS} push configs; delete one first"
        )));
    }
    let sealed = webhooks.seal(&key, &Webhook { config: config.clone(), version })?;
    if sealed.len() > MAX_CONFIG_BYTES * 4 / 3 {
        return Err(invalid("the push config is over the limit of 16 KiB"));
    }
    webhooks.store.put_push_config(&key, &config.id, &sealed).await.map_err(store_failed)?;
    webhooks.put_watch(&key, &WatchRecord::of(session)).await?;
    // A revocation removes the webhooks that it finds, and may have looked before this one was stored.
    if session.is_revoked().await? {
        webhooks.remove_all(&key).await?;
        return Err(Error::new(
            ErrorKind::Unauthenticated,
            "the caller's key was revoked or rotated",
        ));
    }
    webhooks.changed.notify_one();
    Ok(config)
}

/// Keeps the forwarded credential with which a task is followed up to date.
pub(in crate::tasks) async fn renew_credential(
    session: &Session,
    key: &TaskKey,
) -> Result<(), Error> {
    let (webhooks, latest) = (&session.tasks().webhooks, WatchRecord::of(session));
    let Some((kept, _)) = webhooks.watch(key).await? else { return Ok(()) };
    let has_moved = kept.address.is_some() && kept.address != latest.address;
    if kept.ended
        || has_moved
        || (&kept.headers, &kept.query, &kept.principal)
            == (&latest.headers, &latest.query, &latest.principal)
    {
        return Ok(());
    }
    webhooks.put_watch(key, &WatchRecord { extensions: kept.extensions, ..latest }).await
}
