//! Converts a published card to another version's form, and lists the fields that were lost.

use serde_json::Value;

use super::canonical::{Canonical, SignedForm, is_empty};
use super::fields::{self, Field, Kind};
use super::{Card, Form, Loose, Written, duplicates, interfaces, parse, security, write};
use crate::AgentCard;
use crate::losses::{At, Losses};

/// Writes `card` in `form`. Here [`Written::lost`] points into the card as it was published.
///
/// Fields that no version defines stay on the card, its provider, capabilities, extensions and
/// skills. Signatures stay only if the card comes out the same.
pub fn convert(card: &Card, form: Form) -> Written {
    let original = parse(card.bytes()).unwrap_or_default();
    let mut json = write(card.model(), form).json;
    json.as_object_mut().map(|members| members.shift_remove("signatures"));
    let mut account = Account { form, lost: Losses::default() };
    account.interfaces(Loose(&original), card.model());
    account.record(Loose(&original), [fields::CARD, fields::CARD_03], &mut json, &At::Root);
    duplicates::find(card.bytes()).iter().for_each(|pointer| account.lost.add(pointer));
    if !is_empty(&original["signatures"]) {
        let whole = |card| Canonical::new(card, SignedForm::Whole).payload;
        if whole(&original) == whole(&json) {
            json["signatures"] = original["signatures"].clone();
        } else {
            account.lost.add("/signatures");
        }
    }
    Written { json, lost: account.lost.as_slice().to_vec() }
}

/// A record's fields in 1.0 and in 0.3.
type Tables = [&'static [Field]; 2];

struct Account {
    form: Form,
    lost: Losses,
}

impl Account {
    fn lose_if(&mut self, lost: bool, at: impl std::fmt::Display) {
        if lost {
            self.lost.add(at);
        }
    }

    fn interfaces(&mut self, card: Loose<'_>, model: &AgentCard) {
        let is_old = self.form == Form::V0_3;
        let in_03: Vec<_> = super::interfaces_for_03(model).map(|(_, i)| i).collect();
        for entry in interfaces::declared(card) {
            let (interface, at) = (entry.to_model(), &entry.pointer);
            let is_kept = model.supported_interfaces.contains(&interface);
            if !is_kept || (is_old && !in_03.contains(&&interface)) {
                self.lost.add(at);
                continue;
            }
            for (key, value) in
                entry.source.members().filter(|(_, v)| at != "/url" && !is_empty(v.0))
            {
                let field = fields::find(fields::INTERFACE, key)
                    .or(fields::find(fields::INTERFACE_03, key));
                let lost = match field.map(|field| field.0) {
                    Some("tenant") => is_old,
                    Some("protocolVersion") => is_old && value.version().is_some_and(|v| v.0 > 0),
                    known => known.is_none(),
                };
                self.lose_if(lost, format_args!("{at}{}", At::Root.key(key)));
            }
        }
    }

    fn record(&mut self, record: Loose<'_>, tables: Tables, written: &mut Value, at: &At<'_>) {
        let is_card = matches!(at, At::Root);
        for (key, value) in record.members().filter(|(_, value)| value.is_present()) {
            let at = at.key(key);
            match tables.iter().find_map(|table| fields::find(table, key)) {
                Some(field) if record.spelling(field.0) != **key => {
                    self.lose_if(record.get(field.0).0 != value.0, at);
                }
                Some(field) => self.field(record, field, written, &at),
                // Only the names of its schemes can be kept.
                None if is_card && key == "authentication" => self.lose_if(!is_empty(value.0), at),
                None if is_card && key == "supportsExtendedAgentCard" => {}
                None => match written.as_object_mut() {
                    Some(members) => drop(members.insert(key.clone(), value.0.clone())),
                    None => self.lost.add(at),
                },
            }
        }
    }

    fn field(&mut self, record: Loose<'_>, field: &Field, written: &mut Value, at: &At<'_>) {
        let (&Field(name, kind, _), value) = (field, record.get(field.0));
        match (name, kind) {
            (
                "supportedInterfaces"
                | "additionalInterfaces"
                | "securityRequirements"
                | "signatures",
                _,
            ) => {}
            ("security", _) => {
                let given: Vec<_> = value.items().map(security::requirement).collect();
                self.lose_if(!given.is_empty() && given != security::requirements(record), at);
            }
            ("securitySchemes", _) if value.0.is_object() => {
                for (scheme, entry) in value.members() {
                    self.scheme(entry, Loose(&written[name][scheme]), &at.key(scheme));
                }
            }
            ("stateTransitionHistory", _) => match value.flag() {
                Some(flag) if self.form != Form::V1_0 => written[name] = flag.into(),
                flag => self.lose_if(flag != Some(false), at),
            },
            ("capabilities", _) if !value.0.is_object() => {
                let flags = ["streaming", "pushNotifications", "extendedAgentCard"];
                self.items(value, at, |item| flags.iter().any(|flag| item.0 == flag));
            }
            ("capabilities", _) => {
                self.record(
                    value,
                    [fields::CAPABILITIES, fields::CAPABILITIES_03],
                    &mut written[name],
                    at,
                );
            }
            ("provider", Kind::Record(table)) => {
                self.record(value, [table, table], &mut written[name], at)
            }
            ("skills", _) => self.records(
                value,
                [fields::SKILL, fields::SKILL_03],
                written.get_mut(name),
                at,
                |_| true,
            ),
            ("extensions", _) => {
                let has_uri =
                    |extension: Loose<'_>| !extension.get("uri").or(extension).text().is_empty();
                self.records(value, [fields::EXTENSION; 2], written.get_mut(name), at, has_uri);
            }
            (_, Kind::List(_)) => self.items(value, at, |item| item.optional_text().is_some()),
            (_, Kind::Text) => self.lose_if(value.optional_text().is_none(), at),
            (_, Kind::Flag) => self.lose_if(value.flag().is_none(), at),
            _ => self.lose_if(!value.0.is_object() && !is_empty(value.0), at),
        }
    }

    fn items(&mut self, list: Loose<'_>, at: &At<'_>, is_read: impl Fn(Loose<'_>) -> bool) {
        for (index, item) in list.indexed() {
            let place = at.index(index);
            self.lose_if(!is_read(item), if list.0.is_array() { &place } else { at });
        }
    }

    /// Pairs the items that the reader kept with those that were written.
    fn records(
        &mut self,
        list: Loose<'_>,
        tables: Tables,
        written: Option<&mut Value>,
        at: &At<'_>,
        is_read: impl Fn(Loose<'_>) -> bool,
    ) {
        self.items(list, at, &is_read);
        let written = written.and_then(Value::as_array_mut).into_iter().flatten();
        for ((index, item), written) in
            list.indexed().filter(|(_, item)| is_read(*item)).zip(written)
        {
            let place = at.index(index);
            self.record(item, tables, written, if list.0.is_array() { &place } else { at });
        }
    }

    fn scheme(&mut self, entry: Loose<'_>, written: Loose<'_>, at: &At<'_>) {
        if !written.is_present() {
            return self.lost.add(at);
        }
        let ((body, path), kept) = (security::body(entry), security::body(written).0);
        self.scheme_body(body, kept, &format!("{at}{path}"), "");
        if let Some(wrapper) = path.split('/').nth(1) {
            self.scheme_body(entry, kept, &at.to_string(), wrapper);
        }
    }

    fn scheme_body(&mut self, body: Loose<'_>, kept: Loose<'_>, at: &str, wrapper: &str) {
        self.members(body, kept, at, &["type", "in", "location", wrapper]);
        let (flows, at) = (body.get("flows"), format!("{at}/flows"));
        for (name, flow, path) in security::flows(flows) {
            match kept.get("flows").get(name) {
                kept if kept.is_present() => self.members(flow, kept, &format!("{at}{path}"), &[]),
                _ => self.lost.add(format_args!("{at}{path}")),
            }
        }
        for (key, _) in flows.members().filter(|(key, _)| *key != "flow") {
            self.lose_if(
                fields::find(fields::FLOWS, key).is_none(),
                format_args!("{at}{}", At::Root.key(key)),
            );
        }
    }

    /// Notes the members of `given` that say something and have no counterpart in `kept`.
    fn members(&mut self, given: Loose<'_>, kept: Loose<'_>, at: &str, carried: &[&str]) {
        for (key, _) in given.members().filter(|(_, v)| !is_empty(v.0) && *v.0 != false) {
            let is_kept = kept
                .members()
                .any(|(name, _)| name == key || super::loose::snake_case(name) == *key);
            let is_carried = is_kept || carried.contains(&key.as_str());
            self.lose_if(!is_carried, format_args!("{at}{}", At::Root.key(key)));
        }
    }
}
