//! Lints the names, types and presence of fields, against the tables in `card::fields`.

use serde_json::Value;

use super::{Lint, is_current, rules};
use crate::card::fields::{self, Field, Kind, Presence};
use crate::card::{Generation, Loose};
use crate::losses::At;

/// Where 1.0 keeps what an older field held.
const MOVED: [(&str, &str); 9] = [
    ("url", "`supportedInterfaces`"),
    ("preferredTransport", "`protocolBinding` in `supportedInterfaces`"),
    ("additionalInterfaces", "`supportedInterfaces`"),
    ("protocolVersion", "`protocolVersion` in each of `supportedInterfaces`"),
    ("transport", "`protocolBinding`"),
    ("security", "`securityRequirements`"),
    ("supportsAuthenticatedExtendedCard", "`capabilities.extendedAgentCard`"),
    ("supportsExtendedAgentCard", "`capabilities.extendedAgentCard`"),
    ("authentication", "`securitySchemes`"),
];

pub(super) fn check(card: Loose<'_>, generation: Generation, lint: &mut Lint) {
    let (new, old) = (Kind::Record(fields::CARD), Kind::Record(fields::CARD_03));
    let is_current = is_current(card);
    let (own, other) = if is_current { (new, old) } else { (old, new) };
    let is_hybrid = is_current && generation == Generation::Hybrid;
    Walk { lint, is_current, is_hybrid }.value(card.0, own, Some(other), &At::Root);
}

struct Walk<'a> {
    lint: &'a mut Lint,
    is_current: bool,
    is_hybrid: bool,
}

impl Walk<'_> {
    /// `other` is what the version that the card is not held to has in this place.
    fn value(&mut self, value: &Value, own: Kind, other: Option<Kind>, at: &At<'_>) {
        let other = other.map(|kind| kind.resolved(value));
        let other_inner = match other {
            Some(Kind::List(inner) | Kind::Map(inner)) => Some(*inner),
            _ => None,
        };
        match (own.resolved(value), value) {
            (Kind::Text, Value::String(_))
            | (Kind::Flag, Value::Bool(_))
            | (Kind::Object, Value::Object(_)) => {}
            (Kind::List(inner), Value::Array(items)) => {
                for (index, item) in items.iter().enumerate() {
                    self.value(item, *inner, other_inner, &at.index(index));
                }
            }
            (Kind::Map(inner), Value::Object(members)) => {
                for (key, member) in members {
                    self.value(member, *inner, other_inner, &at.key(key));
                }
            }
            // A scheme in another form is reported once, and not field by field.
            (Kind::Record(own), Value::Object(_)) if is_foreign_scheme(own, Loose(value)) => {}
            (Kind::Record(own), Value::Object(_)) => {
                let other = if let Some(Kind::Record(other)) = other { other } else { &[] };
                self.record(Loose(value), own, other, at);
            }
            (kind, _) => {
                let wanted = type_name(&kind.default_value());
                let message = format_args!("this is {}, not {wanted}", type_name(value));
                self.lint.report_with_fix(
                    rules::WRONG_TYPE,
                    at,
                    message,
                    format_args!("write {wanted}"),
                );
            }
        }
    }

    fn record(
        &mut self,
        record: Loose<'_>,
        own: &'static [Field],
        other: &'static [Field],
        at: &At<'_>,
    ) {
        for Field(name, _, presence) in own {
            if *presence == Presence::Required && !record.get(name).is_present() {
                let message = format_args!("`{name}` is required");
                self.lint.report_with_fix(
                    rules::MISSING_FIELD,
                    at.key(name),
                    message,
                    format_args!("add `{name}`"),
                );
            }
        }
        for (key, member) in record.members() {
            let (in_other, here) = (fields::find(other, key), at.key(key));
            let field = fields::find(own, key).or(in_other.filter(|_| self.is_hybrid));
            let Some(&Field(name, kind, _)) = field else {
                self.stray(key, in_other, at);
                continue;
            };
            if name != key && record.0.get(name).is_some() {
                self.lint.report(
                    rules::DUPLICATE_KEY,
                    &here,
                    format_args!("`{name}` is given in both spellings"),
                );
                continue;
            } else if name != key {
                let fix = format_args!("write `{name}`");
                self.lint.report_with_fix(
                    rules::SNAKE_CASE,
                    &here,
                    "field names are in camelCase",
                    fix,
                );
            }
            if member.is_present() {
                self.value(member.0, kind, in_other.map(|field| field.1), &here);
            } else {
                self.lint.report(rules::NULL_VALUE, &here, format_args!("`{name}` is null"));
            }
        }
    }

    fn stray(&mut self, key: &str, in_other: Option<&Field>, holder: &At<'_>) {
        let name = in_other.map_or(key, |field| field.0);
        let moved = MOVED.iter().find(|(old, _)| *old == name);
        let is_legacy = match in_other {
            Some(_) => self.is_current,
            None => moved.is_some() && matches!(holder, At::Root),
        };
        let at = holder.key(key);
        if is_legacy {
            let fix = moved.map_or("remove it".into(), |(_, place)| format!("use {place}"));
            self.lint.report_with_fix(
                rules::LEGACY_FIELD,
                at,
                format_args!("`{name}` belongs to an earlier version"),
                fix,
            );
        } else {
            let version = if self.is_current { "1.0" } else { "0.3" };
            self.lint.report(
                rules::UNKNOWN_FIELD,
                at,
                format_args!("A2A {version} has no such field, so clients ignore it"),
            );
        }
    }
}

fn is_foreign_scheme(own: &'static [Field], value: Loose<'_>) -> bool {
    let is_new_scheme = own.first().is_some_and(|field| field.0 == fields::SCHEME[0].0);
    own.is_empty() || (is_new_scheme && !own.iter().any(|field| value.get(field.0).is_present()))
}

fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}
