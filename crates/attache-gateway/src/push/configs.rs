//! The four operations on push configs.

use attache_protocol::*;
use attache_store::TaskKey;
use attache_transport::Call;

use super::{Mandate, Webhook, place};
use crate::pipeline::Upstream;
use crate::problem::{invalid, store_failed};

const MOST_WEBHOOKS: usize = 10;
const LARGEST_CONFIG: usize = 16 << 10;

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

impl Upstream {
    pub(crate) async fn manage_push(&self, request: Request) -> Result<Response, Error> {
        let response = if self.fills() {
            self.keep_configs(request).await?
        } else {
            self.ask_once(request).await?
        };
        Ok(match response {
            Response::PushConfig(config) => Response::PushConfig(without_credentials(config)),
            Response::PushConfigs(mut page) => {
                let configs = std::mem::take(&mut page.configs);
                Response::PushConfigs(
                    page.with_configs(configs.into_iter().map(without_credentials)),
                )
            }
            other => other,
        })
    }

    async fn keep_configs(&self, request: Request) -> Result<Response, Error> {
        let (gateway, key) = (self.gateway(), self.key(request.task_id().unwrap_or_default()));
        self.confirm_task_access(&key.task).await?;
        let mut configs = gateway.webhooks(&key).await?.into_iter().map(|webhook| webhook.config);
        match request {
            Request::CreateTaskPushNotificationConfig(config) => {
                self.add_push_config(config).await.map(Response::PushConfig)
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
                let size = usize::try_from(list.page_size)
                    .ok()
                    .filter(|size| *size > 0)
                    .unwrap_or(usize::MAX);
                let page = ListTaskPushNotificationConfigsResponse::default()
                    .with_configs(rest.by_ref().take(size));
                let next = rest.next().and(page.configs.last()).map(|last| last.id.clone());
                Ok(Response::PushConfigs(page.with_next_page_token(next.unwrap_or_default())))
            }
            Request::DeleteTaskPushNotificationConfig(delete) => {
                let watch = gateway.mandate(&key).await?;
                gateway.store.remove_push_config(&key, &delete.id).await.map_err(store_failed)?;
                if let Some((_, sealed)) = watch
                    && gateway.webhooks(&key).await?.is_empty()
                {
                    gateway.store.remove_watch(&key, &sealed).await.map_err(store_failed)?;
                    gateway.watchers.changed.notify_one();
                }
                Ok(Response::Deleted)
            }
            other => Err(Error::new(
                ErrorKind::UnsupportedOperation,
                format!("the gateway does not relay {}", other.operation()),
            )),
        }
    }

    pub(crate) async fn add_push_config(
        &self,
        mut config: TaskPushNotificationConfig,
    ) -> Result<TaskPushNotificationConfig, Error> {
        let (gateway, key) = (self.gateway(), self.key(&config.task_id));
        let version = self.call().dialect().map_or(Version::V1_0, |dialect| dialect.version);
        if config.id.is_empty() {
            // In 0.3 this is "set", and setting twice without an id replaces.
            config.id = if version == Version::V0_3 {
                key.task.replace('/', "-")
            } else {
                uuid::Uuid::new_v4().to_string()
            };
        }
        super::deliver::headers(&config, version)?;
        if gateway.webhooks(&key).await?.iter().filter(|other| other.config.id != config.id).count()
            >= MOST_WEBHOOKS
        {
            return Err(invalid(format!(
                "the task is at the limit of {MOST_WEBHOOKS} push configs; delete one first"
            )));
        }
        let sealed =
            gateway.vault.seal(&place(&key), &Webhook { config: config.clone(), version })?;
        if sealed.len() > LARGEST_CONFIG * 4 / 3 {
            return Err(invalid("the push config is over the limit of 16 KiB"));
        }
        gateway.store.put_push_config(&key, &config.id, &sealed).await.map_err(store_failed)?;
        gateway.put_mandate(&key, &self.mandate()).await?;
        gateway.watchers.changed.notify_one();
        Ok(config)
    }

    /// Keeps the forwarded credential with which a task is followed up to date.
    pub(crate) async fn renew_watch(&self, key: &TaskKey) -> Result<(), Error> {
        let (gateway, latest) = (self.gateway(), self.mandate());
        match gateway.mandate(key).await? {
            Some((kept, _))
                if !kept.ended
                    && (&kept.headers, &kept.query) != (&latest.headers, &latest.query) =>
            {
                gateway.put_mandate(key, &Mandate { extensions: kept.extensions, ..latest }).await
            }
            _ => Ok(()),
        }
    }

    fn mandate(&self) -> Mandate {
        let ((headers, query), extensions) = (self.forwarded(), self.call().extensions().to_vec());
        Mandate {
            caller: self.caller().into(),
            level: self.level(),
            extensions,
            headers,
            query,
            ended: false,
        }
    }
}

impl Mandate {
    pub(super) fn call(&self) -> Result<Call, Error> {
        let call = self.extensions.iter().fold(Call::default(), Call::with_extension);
        let mut call = self
            .headers
            .iter()
            .try_fold(call, |call, (name, value)| call.with_header(name, value))?;
        call.outgoing().1.clone_from(&self.query);
        Ok(call)
    }
}
