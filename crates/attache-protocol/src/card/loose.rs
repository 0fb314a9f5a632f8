//! A forgiving view of a card's JSON: either spelling of a key, and a value of the wrong type
//! where its meaning is plain.

use serde_json::Value;

#[derive(Clone, Copy)]
pub(super) struct Loose<'a>(pub(super) &'a Value);

pub(super) fn snake_case(camel: &str) -> String {
    let mut snake = String::with_capacity(camel.len() + 4);
    for letter in camel.chars() {
        if letter.is_ascii_uppercase() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

impl<'a> Loose<'a> {
    /// The member called `key`, or its snake_case spelling; `null` if there is none.
    pub(super) fn get(self, key: &str) -> Self {
        Self(&self.0[&*self.spelling(key)])
    }

    /// The key as this object spells it.
    pub(super) fn spelling<'k>(self, key: &'k str) -> std::borrow::Cow<'k, str> {
        let snake = self.0[key].is_null().then(|| snake_case(key));
        snake.filter(|snake| !self.0[snake].is_null()).map_or(key.into(), Into::into)
    }

    pub(super) fn or(self, other: Self) -> Self {
        if self.is_present() { self } else { other }
    }

    pub(super) fn is_present(self) -> bool {
        !self.0.is_null()
    }

    pub(super) fn optional_text(self) -> Option<String> {
        match self.0 {
            Value::String(text) => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    pub(super) fn text(self) -> String {
        self.optional_text().unwrap_or_default()
    }

    pub(super) fn flag(self) -> Option<bool> {
        self.0.as_bool().or_else(|| self.0.as_str()?.to_ascii_lowercase().parse().ok())
    }

    /// The major and minor numbers of a version such as `0.3.0` or `v1`.
    pub(super) fn version(self) -> Option<(u32, u32)> {
        let text = self.text();
        let mut numbers = text.trim().trim_start_matches(['v', 'V']).split(['.', '-']);
        Some((
            numbers.next()?.parse().ok()?,
            numbers.next().and_then(|n| n.parse().ok()).unwrap_or(0),
        ))
    }

    /// The items of a list. A lone value counts as a list of one.
    pub(super) fn items(self) -> impl Iterator<Item = Self> {
        self.indexed().map(|(_, item)| item)
    }

    /// The items with their positions, which count the `null`s that are passed over.
    pub(super) fn indexed(self) -> impl Iterator<Item = (usize, Self)> {
        let items = self.0.as_array().map_or(std::slice::from_ref(self.0), Vec::as_slice);
        items.iter().map(Self).enumerate().filter(|(_, item)| item.is_present())
    }

    /// The same, but nothing for a lone value, which has no position to point to.
    pub(super) fn listed(self) -> impl Iterator<Item = (usize, Self)> {
        self.indexed().filter(move |_| self.0.is_array())
    }

    pub(super) fn texts(self) -> Vec<String> {
        self.items().filter_map(Self::optional_text).collect()
    }

    pub(super) fn members(self) -> impl Iterator<Item = (&'a String, Self)> {
        self.0.as_object().into_iter().flatten().map(|(key, value)| (key, Self(value)))
    }
}
