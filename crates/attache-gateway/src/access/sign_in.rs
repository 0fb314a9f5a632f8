//! Signs operators in at the company's OpenID provider: by the code flow with PKCE for the console, and
//! by the device flow for the command line.
//!
//! The gateway speaks to the provider itself, so the client's secret stays here, and an ID token counts
//! only if it comes from the token endpoint. Between the two steps the browser or the command keeps the state.

use std::sync::Arc;

use attache_protocol::{Error, ErrorKind};
use attache_transport::internal::Http;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

use super::{Issuer, Operator, unauthenticated};
use crate::oauth::{
    Grant, OAuthClient, Polled, Registration, authorization_page, begin_on_device, poll_device,
    redeem_code,
};
use crate::settings::SignIn;
use crate::vault::{fingerprint, new_secret};

/// Anyone may try to sign in, and each try is a request to the provider.
const TRIES_AT_ONCE: usize = 16;

pub(crate) struct Provider {
    settings: SignIn,
    pub(crate) issuer: Arc<Issuer>,
    /// For the code flow and the device flow, once discovery has succeeded.
    clients: [OnceCell<OAuthClient>; 2],
    tries: Semaphore,
}

/// What a person is to open, and what its browser or command keeps for the second step.
#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SignInStart {
    url: String,
    /// These two are for the code flow. The browser compares `state` with the one that comes back.
    state: Option<String>,
    verifier: Option<String>,
    /// These three are for the device flow.
    user_code: Option<String>,
    device_code: Option<String>,
    interval_seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    rename_all_fields = "camelCase",
    deny_unknown_fields,
    expecting = "give code, verifier and redirectUri, or deviceCode"
)]
pub(crate) enum Proof {
    Code { code: String, verifier: String, redirect_uri: String },
    Device { device_code: String },
}

fn nonce_of(verifier: &str) -> String {
    hex::encode(fingerprint(format!("nonce {verifier}")))
}

impl Provider {
    pub(crate) fn new(settings: &SignIn, http: &Http) -> Result<Self, Error> {
        settings.check()?;
        crate::oauth::typed_url("the `issuer` of [sign-in]", &settings.issuer)?;
        let issuer = Issuer::new(&settings.as_issuer(), http)?;
        Ok(Self {
            settings: settings.clone(),
            issuer,
            clients: Default::default(),
            tries: Semaphore::new(TRIES_AT_ONCE),
        })
    }

    fn admit(&self) -> Result<SemaphorePermit<'_>, Error> {
        let busy = |_| {
            Error::new(ErrorKind::RateLimited, "too many are signing in at once; try again shortly")
        };
        self.tries.try_acquire().map_err(busy)
    }

    async fn client(&self, flow: Grant) -> Result<&OAuthClient, Error> {
        let SignIn { issuer, client_id, client_secret, scopes, .. } = self.settings.clone();
        let wanted = Registration {
            client_id,
            client_secret,
            flow: Some(flow),
            issuer: Some(issuer),
            ..Registration::default()
        };
        let find = async || {
            Ok(OAuthClient::find(&self.issuer.http, &wanted, None).await?.with_scopes(&scopes))
        };
        self.clients[usize::from(flow == Grant::DeviceCode)].get_or_try_init(find).await
    }

    /// With a `redirect` it is the code flow. The provider takes only those that are registered with it.
    pub(crate) async fn begin(&self, redirect: Option<&str>) -> Result<SignInStart, Error> {
        let _admitted = self.admit()?;
        let Some(redirect) = redirect else {
            let login =
                begin_on_device(self.client(Grant::DeviceCode).await?, &self.issuer.http).await?;
            return Ok(SignInStart {
                url: login.page,
                user_code: Some(login.user_code),
                device_code: Some(login.device_code),
                interval_seconds: Some(login.interval.as_secs()),
                ..SignInStart::default()
            });
        };
        let (state, verifier) = (new_secret("")?, new_secret("")?);
        let mut page = authorization_page(
            self.client(Grant::AuthorizationCode).await?,
            redirect,
            &state,
            &verifier,
        )?;
        page.query_pairs_mut().append_pair("nonce", &nonce_of(&verifier));
        Ok(SignInStart {
            url: page.into(),
            state: Some(state),
            verifier: Some(verifier),
            ..SignInStart::default()
        })
    }

    /// While a device login waits there is no operator, and the flag says whether to ask less often.
    pub(crate) async fn finish(&self, proof: Proof) -> Result<(Option<Operator>, bool), Error> {
        let (_admitted, http) = (self.admit()?, &self.issuer.http);
        let (tokens, nonce) = match proof {
            Proof::Code { code, verifier, redirect_uri } => {
                let client = self.client(Grant::AuthorizationCode).await?;
                (
                    redeem_code(client, http, &code, &redirect_uri, &verifier).await?,
                    Some(nonce_of(&verifier)),
                )
            }
            Proof::Device { device_code } => {
                match poll_device(self.client(Grant::DeviceCode).await?, http, &device_code).await?
                {
                    Polled::Done(tokens) => (tokens, None),
                    waiting => return Ok((None, matches!(waiting, Polled::SlowDown))),
                }
            }
        };
        let id_token = tokens.id.ok_or_else(|| unauthenticated("the provider gave no ID token"))?;
        let (subject, claims, _) = self.issuer.verify(&id_token).await?;
        if nonce.is_some_and(|nonce| claims["nonce"] != nonce) {
            return Err(unauthenticated("the ID token is from another sign-in; try again"));
        }
        let name = self.settings.name_of(&claims).unwrap_or(subject);
        let (role, team) = self.settings.role_and_team(&claims).ok_or_else(|| {
            let message = format!(
                "{name} has signed in, but no rule of [sign-in] gives it a role; ask an admin"
            );
            Error::new(ErrorKind::PermissionDenied, message)
        })?;
        Ok((Some(Operator { name, role, team }), false))
    }
}
