//! A look at a card before its agent is added.

use attache_protocol::AgentCard;
use attache_protocol::card::{Lint, lint};
use attache_transport::Call;
use attache_transport::internal::{Miss, look_for_card};

use super::AgentSpec;
use crate::problem::Problem;
use crate::{Disclosure, Gateway};

impl Gateway {
    /// Fetches the card under the rules that adding it would have, and stores nothing.
    pub(crate) async fn lint_card(
        &self,
        url: String,
        bearer: Option<String>,
    ) -> Result<Lint, Problem> {
        let mut spec = AgentSpec { url, bearer, ..AgentSpec::default() };
        spec.check()?;
        let link = self.make_link(&spec, &self.private_hosts(&spec.typed_hosts()).await)?;
        let call = spec.credential(Disclosure::Public).map_or(Ok(Call::default()), |given| {
            Call::default().with_credential(&given, &AgentCard::default())
        })?;
        let reference = spec.url.parse()?;
        match look_for_card(&link.http, &reference, &call, &self.settings.limits()).await {
            Ok(found) => Ok(lint(found.card.bytes())),
            Err(Miss { document: Some(document), .. }) => Ok(lint(&document)),
            Err(Miss { error, .. }) => Err(Problem::of_agent(error)),
        }
    }
}
