//! The four lists that a server offers.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    pub(crate) const ALL: [Self; 4] =
        [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub(crate) fn method(self) -> &'static str {
        ["tools/list", "prompts/list", "resources/list", "resources/templates/list"][self as usize]
    }

    /// The member of the result that has the items.
    pub(crate) fn key(self) -> &'static str {
        ["tools", "prompts", "resources", "resourceTemplates"][self as usize]
    }

    /// The member that tells one item from another.
    pub(crate) fn id_key(self) -> &'static str {
        ["name", "name", "uri", "uriTemplate"][self as usize]
    }

    pub(crate) fn capability(self) -> &'static str {
        ["tools", "prompts", "resources", "resources"][self as usize]
    }

    pub(crate) fn noun(self) -> &'static str {
        ["tool", "prompt", "resource", "resource template"][self as usize]
    }
}
