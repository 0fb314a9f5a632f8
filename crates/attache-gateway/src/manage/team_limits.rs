//! What a team's operator may not set, since it is less trusted than the gateway's own.
//!
//! Its addresses also get no exception from the egress guard, and its files are never read here.
//! `registration` sees to those two.

use crate::access::Operator;
use crate::oauth::Grant;
use crate::problem::Problem;
use crate::registry::{Entry, Registry};
use crate::settings::{AgentBody, Disclosure, KeyBody};

fn refused(what: &str) -> Result<(), Problem> {
    Err(Problem::forbidden(format!("{what} needs an operator that has no team")))
}

/// The team of something new: the one that was asked for, or else the operator's own.
pub(super) fn team_for(by: &Operator, asked: Option<String>) -> Result<Option<String>, Problem> {
    let team = asked.or_else(|| by.team.clone());
    if by.manages(team.as_deref()) {
        Ok(team)
    } else {
        refused("choosing another team").map(|()| None)
    }
}

/// `old` is the agent before the change. What an operator without a team has set there may stay.
pub(super) fn check_agent(
    by: &Operator,
    old: Option<(&Entry, &AgentBody)>,
    new: &AgentBody,
) -> Result<(), Problem> {
    if by.team.is_none() {
        return Ok(());
    }
    let unset = AgentBody::default();
    let before = old.map_or(&unset, |(_, body)| body);
    let servers = |it: &AgentBody| [&it.issuer, &it.token_url].map(Clone::clone);
    let addresses = |it: &AgentBody| {
        ([&it.endpoint, &it.jwks].map(Clone::clone), servers(it), it.replicas_from_dns)
    };
    let known = Vec::from_iter(old.iter().flat_map(|(entry, _)| entry.replicas()).map(|it| it.url));
    let has_new_replica = new
        .replicas
        .iter()
        .any(|it| !known.contains(&it.url) && before.replicas.iter().all(|old| old.url != it.url));
    let keeps_exception = old.is_some_and(|(entry, _)| !entry.record.private_hosts.is_empty())
        && new.url == before.url;
    let is_same_trade = (new.flow, servers(new), &new.url, &new.endpoint)
        == (before.flow, servers(before), &before.url, &before.endpoint);
    match () {
        () if !by.manages(new.team.as_deref()) => refused("choosing another team"),
        () if new.host.is_some() && new.host != before.host => refused("--host"),
        // Callers' tokens for the gateway would go to an address of the team's choice.
        () if new.flow.is_some_and(Grant::trades) && !is_same_trade => {
            refused("a flow that trades callers' tokens")
        }
        () if keeps_exception && (addresses(new) != addresses(before) || has_new_replica) => {
            refused("a new address for an agent that may reach private hosts")
        }
        () => Ok(()),
    }
}

pub(super) fn check_key(
    by: &Operator,
    registry: &Registry,
    old: Option<&KeyBody>,
    new: &KeyBody,
) -> Result<(), Problem> {
    if by.team.is_none() {
        return Ok(());
    }
    let is_own = |name: &String| registry.get(name).is_some_and(|entry| entry.spec.team == by.team);
    let (rights, before) = (&new.rights, old.map(|old| &old.rights));
    let sees_more = |it: &crate::settings::Rights| {
        (it.disclose == Disclosure::Extended).then(|| it.agents.clone())
    };
    match () {
        () if !by.manages(new.team.as_deref()) => refused("choosing another team"),
        () if before.is_none_or(|it| it.for_agent != rights.for_agent)
            && !rights.for_agent.iter().all(is_own) =>
        {
            refused("--for-agent with an agent that is not the team's own")
        }
        () if before.and_then(sees_more) != sees_more(rights)
            && sees_more(rights)
                .is_some_and(|agents| !agents.is_some_and(|agents| agents.iter().all(is_own))) =>
        {
            refused(
                "--disclose extended without --agent, or with an agent that is not the team's own,",
            )
        }
        () => Ok(()),
    }
}
