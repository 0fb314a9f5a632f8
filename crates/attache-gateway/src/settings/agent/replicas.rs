//! An agent's replicas as an operator lists them.

use attache_protocol::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

use super::AgentBody;
use super::spec::typed_url;
use crate::problem::invalid;

const MAX_REPLICAS: usize = 256;
const MAX_WEIGHT: u32 = 10_000;

/// A URL alone stands for a replica of weight 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplicaBody {
    /// Only its origin counts.
    pub url: String,
    /// Its share of new work. 0 drains it.
    #[serde(default = "one")]
    #[schemars(range(max = MAX_WEIGHT))]
    pub weight: u32,
    /// Leaves out the agent's own address, or one from DNS, which are replicas without being listed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
}

fn one() -> u32 {
    1
}

impl From<String> for ReplicaBody {
    fn from(url: String) -> Self {
        Self { url, weight: one(), removed: false }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a URL, or a table such as { url = \"http://b:9000\", weight = 2 }"
)]
pub(super) enum WrittenReplica {
    Url(String),
    Whole(ReplicaBody),
}

pub(super) fn read<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<ReplicaBody>, D::Error> {
    let whole = |written| match written {
        WrittenReplica::Url(url) => url.into(),
        WrittenReplica::Whole(replica) => replica,
    };
    Ok(Vec::deserialize(from)?.into_iter().map(whole).collect())
}

fn origin_of(address: &str) -> Result<String, Error> {
    let url =
        typed_url(address).filter(|url| url.username().is_empty() && url.password().is_none());
    let problem = "a replica is an http or https URL without a user, such as http://billing-2:9000";
    Ok(url.ok_or_else(|| invalid(problem))?.origin().ascii_serialization())
}

/// The replicas of an agent that has any, checked.
pub(crate) struct ReplicaSpec {
    /// The agent's own address. `None` if its card is a file, and it has no endpoint.
    pub(crate) own: Option<Url>,
    /// By their origins. Without DNS, the agent's own address is among them.
    pub(crate) listed: Vec<ReplicaBody>,
    pub(crate) from_dns: bool,
}

impl ReplicaSpec {
    pub(super) fn new(body: &AgentBody) -> Result<Option<Self>, Error> {
        if body.replicas.is_empty() && !body.replicas_from_dns {
            return Ok(None);
        }
        if body.replicas.len() > MAX_REPLICAS {
            return Err(invalid(format!("an agent may have up to {MAX_REPLICAS} replicas")));
        }
        let (own, mut listed) = (own_address(body), Vec::<ReplicaBody>::new());
        for given in &body.replicas {
            let url = origin_of(&given.url)?;
            let own_query = own.as_ref().and_then(Url::query);
            if typed_url(&given.url)
                .is_some_and(|it| it.query().is_some_and(|query| Some(query) != own_query))
            {
                return Err(invalid(
                    "a replica gets the path and the query of the agent's own address; give only its origin",
                ));
            }
            if given.weight > MAX_WEIGHT {
                return Err(invalid(format!("a weight is a number from 0 to {MAX_WEIGHT}")));
            }
            if listed.iter().any(|earlier| earlier.url == url) {
                return Err(invalid(format!(
                    "the replica {url} is listed twice; replicas differ in their host or port, and not in their path"
                )));
            }
            listed.push(ReplicaBody { url, ..*given });
        }
        if body.replicas_from_dns && own.as_ref().is_none_or(|url| url.domain().is_none()) {
            return Err(invalid(
                "--replicas-from-dns needs a host name in the agent's URL or --endpoint",
            ));
        }
        let unlisted = own.as_ref().map(|url| url.origin().ascii_serialization());
        let unlisted = unlisted
            .filter(|own| !body.replicas_from_dns && listed.iter().all(|it| it.url != *own));
        listed.splice(..0, unlisted.map(ReplicaBody::from));
        if !body.replicas_from_dns && listed.iter().all(|replica| replica.removed) {
            return Err(invalid(
                "this is the agent's last replica; add another first, or remove the agent",
            ));
        }
        Ok(Some(Self { own, listed, from_dns: body.replicas_from_dns }))
    }

    pub(crate) fn own_origin(&self) -> Option<String> {
        self.own.as_ref().map(|url| url.origin().ascii_serialization())
    }
}

fn own_address(body: &AgentBody) -> Option<Url> {
    typed_url(body.endpoint.as_ref().unwrap_or(&body.url))
}

/// The list after one replica has been given a weight, or with `None` removed.
pub(crate) fn with_weight(
    body: &AgentBody,
    address: &str,
    weight: Option<u32>,
) -> Result<Vec<ReplicaBody>, Error> {
    let (url, mut list) = (origin_of(address)?, body.replicas.clone());
    let is_own = own_address(body).is_some_and(|own| own.origin().ascii_serialization() == url);
    let place = list.iter().position(|it| origin_of(&it.url).is_ok_and(|origin| origin == url));
    let new = match (weight, place) {
        (Some(weight), _) => Some(ReplicaBody { url, weight, removed: false }),
        (None, Some(_)) if !is_own => None,
        (None, _) if is_own || body.replicas_from_dns => {
            Some(ReplicaBody { removed: true, ..url.into() })
        }
        (None, _) => {
            return Err(invalid(format!(
                "{url} is no replica of this agent; `attache agent show` lists them"
            )));
        }
    };
    list.splice(place.map_or(list.len()..list.len(), |place| place..place + 1), new);
    Ok(list)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn in_use(body: &AgentBody) -> Result<Vec<(String, u32)>, Error> {
        let listed = ReplicaSpec::new(body)?.map(|spec| spec.listed).unwrap_or_default();
        Ok(listed.into_iter().filter(|it| !it.removed).map(|it| (it.url, it.weight)).collect())
    }

    #[test]
    fn the_agents_own_address_is_a_replica_until_it_is_removed() {
        let written = json!({"url": "http://a:1/card.json", "replicas": ["http://b:1/rpc"]});
        let mut body: AgentBody = serde_json::from_value(written).unwrap();
        assert_eq!(in_use(&body).unwrap(), [("http://a:1".into(), 1), ("http://b:1".into(), 1)]);
        body.replicas = with_weight(&body, "http://b:1/", Some(3)).unwrap();
        body.replicas = with_weight(&body, "http://a:1", None).unwrap();
        assert_eq!(in_use(&body).unwrap(), [("http://b:1".into(), 3)]);
        assert!(with_weight(&body, "http://c:1", None).is_err());
        body.replicas = with_weight(&body, "http://b:1", None).unwrap();
        assert!(in_use(&body).unwrap_err().message().contains("last replica"));
    }
}
