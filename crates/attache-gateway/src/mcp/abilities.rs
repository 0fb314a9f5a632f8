//! Which of a server's questions a client can answer.

use serde::Serialize;
use serde_json::{Value, json};

pub(crate) const ELICITATION: &str = "elicitation/create";
pub(crate) const SAMPLING: &str = "sampling/createMessage";

/// The part of a client's capabilities that the gateway relays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(crate) struct Abilities {
    pub(crate) forms: bool,
    urls: bool,
    sampling: bool,
    sampling_tools: bool,
}

impl Abilities {
    pub(crate) const ALL: Self =
        Self { forms: true, urls: true, sampling: true, sampling_tools: true };

    pub(crate) fn of(capabilities: &Value) -> Self {
        let (elicitation, sampling) = (&capabilities["elicitation"], &capabilities["sampling"]);
        let urls = elicitation["url"].is_object();
        Self {
            // One that names no mode takes forms.
            forms: elicitation["form"].is_object() || elicitation.is_object() && !urls,
            urls,
            sampling: sampling.is_object(),
            sampling_tools: sampling["tools"].is_object(),
        }
    }

    pub(crate) fn capabilities(self) -> Value {
        let mut all = json!({});
        for (is_able, name, part) in [
            (self.forms, "elicitation", Some("form")),
            (self.urls, "elicitation", Some("url")),
            (self.sampling, "sampling", None),
            (self.sampling_tools, "sampling", Some("tools")),
        ] {
            match part {
                _ if !is_able => {}
                Some(part) => all[name][part] = json!({}),
                None => all[name] = json!({}),
            }
        }
        all
    }

    pub(crate) fn with_sampling_if(self, is_allowed: bool) -> Self {
        Self {
            sampling: self.sampling && is_allowed,
            sampling_tools: self.sampling_tools && is_allowed,
            ..self
        }
    }

    pub(crate) fn can_answer(self, method: &str, params: &Value) -> bool {
        match method {
            ELICITATION if params["mode"] == "url" => self.urls,
            ELICITATION => self.forms,
            SAMPLING => self.sampling && (self.sampling_tools || params["tools"].is_null()),
            _ => false,
        }
    }

    /// One digit for each ability, for the start of a session's id.
    pub(crate) fn digits(self) -> String {
        let all = [self.forms, self.urls, self.sampling, self.sampling_tools];
        all.map(|is_able| if is_able { "1" } else { "0" }).concat()
    }

    pub(crate) fn from_digits(digits: &str) -> Self {
        let [forms, urls, sampling, sampling_tools] =
            std::array::from_fn(|place| digits.as_bytes().get(place) == Some(&b'1'));
        Self { forms, urls, sampling, sampling_tools }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_asked_only_what_it_has_declared() {
        let questions = [
            (ELICITATION, json!({})),
            (ELICITATION, json!({"mode": "url"})),
            (SAMPLING, json!({})),
            (SAMPLING, json!({"tools": []})),
        ];
        for (declared, expected) in [
            (json!({"roots": {}}), [false; 4]),
            (json!({"elicitation": {}}), [true, false, false, false]),
            (json!({"elicitation": {"url": {}}, "sampling": {}}), [false, true, true, false]),
            (Abilities::ALL.capabilities(), [true; 4]),
        ] {
            let able = Abilities::from_digits(&Abilities::of(&declared).digits());
            assert_eq!(
                questions.each_ref().map(|(method, it)| able.can_answer(method, it)),
                expected
            );
            assert!(!able.with_sampling_if(false).can_answer(SAMPLING, &json!({})));
        }
    }
}
