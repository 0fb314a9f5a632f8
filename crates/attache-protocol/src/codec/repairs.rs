//! The names of the faults in agents' answers that have only one reading, and so are corrected.

/// One kind of correction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    MixedVersion,
    MissingTask,
    FirstAppend,
    MessageStream,
    InvalidText,
    LateContent,
    EmptySnapshot,
}

impl Repair {
    /// A repair that is missing here is in no receipt.
    pub const ALL: [Self; 7] = [
        Self::MixedVersion,
        Self::MissingTask,
        Self::FirstAppend,
        Self::MessageStream,
        Self::InvalidText,
        Self::LateContent,
        Self::EmptySnapshot,
    ];

    /// The word for it in receipts and contracts.
    pub fn name(self) -> &'static str {
        match self {
            Self::MixedVersion => "mixed-version",
            Self::MissingTask => "missing-task",
            Self::FirstAppend => "first-append",
            Self::MessageStream => "message-stream",
            Self::InvalidText => "invalid-text",
            Self::LateContent => "late-content",
            Self::EmptySnapshot => "empty-snapshot",
        }
    }

    /// What the agent did, as the end of a sentence that begins with "the agent".
    pub fn fault(self) -> &'static str {
        match self {
            Self::MixedVersion => "wrote the shapes of one version in an answer of the other",
            Self::MissingTask => "began a task's stream with an update",
            Self::FirstAppend => "marked an artifact's first chunk as a continuation",
            Self::MessageStream => "streamed its answer as several messages",
            Self::InvalidText => "sent half of a surrogate pair",
            Self::LateContent => "sent content after the event that ends its stream",
            Self::EmptySnapshot => "ended its stream with a task that lacks the streamed artifacts",
        }
    }
}

/// A set of repairs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Repairs(u32);

impl Repairs {
    pub fn add(&mut self, repair: Repair) {
        self.0 |= 1 << repair as u8;
    }

    pub fn extend(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn contains(self, repair: Repair) -> bool {
        self.0 & (1 << repair as u8) != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[must_use]
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = Repair> {
        Repair::ALL.into_iter().filter(move |repair| self.contains(*repair))
    }

    pub fn names(self) -> Vec<String> {
        self.iter().map(|repair| repair.name().into()).collect()
    }
}
