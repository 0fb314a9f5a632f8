//! The encoding of one entry, in the log and in the journal.
//!
//! A frame is a length, a checksum, the fields that the indexes need (in postcard), and the receipt's
//! JSON. postcard has no field names, so changing these structs makes old journals unreadable.

use attache_protocol::{TaskState, Timestamp};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::{Entry, Receipt, TaskRecord};

const HEADER: usize = 8;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Frame<'a> {
    #[serde(borrow)]
    pub(crate) receipt: Option<Summary<'a>>,
    pub(crate) task: Option<Task<'a>>,
    pub(crate) claim: Option<Claim<'a>>,
    /// The retry key of a send, and its time.
    pub(crate) retry: Option<([u8; 16], i64)>,
    #[serde(skip)]
    pub(crate) json: &'a [u8],
}

/// The fields of a receipt that are needed to store it without parsing its JSON.
#[derive(Serialize, Deserialize)]
pub(crate) struct Summary<'a> {
    pub(crate) id: &'a str,
    pub(crate) time: i64,
    pub(crate) agent: &'a str,
    pub(crate) caller: Option<&'a str>,
    pub(crate) task: Option<&'a str>,
    pub(crate) error: Option<&'a str>,
    pub(crate) open: bool,
    /// An open receipt with this id came before.
    pub(crate) replaces: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Task<'a> {
    pub(crate) agent: &'a str,
    pub(crate) id: &'a str,
    pub(crate) caller: &'a str,
    pub(crate) context: &'a str,
    pub(crate) state: &'a str,
    pub(crate) updated: i64,
    pub(crate) gone: bool,
}

/// Makes a caller an owner of a context.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Claim<'a> {
    pub(crate) agent: &'a str,
    pub(crate) context: &'a str,
    pub(crate) caller: &'a str,
}

impl<'a> Summary<'a> {
    pub(crate) fn of(receipt: &'a Receipt) -> Self {
        Self {
            id: &receipt.id,
            time: receipt.time.unix_millis(),
            agent: &receipt.agent,
            caller: receipt.caller.as_deref(),
            task: receipt.task_id.as_deref(),
            error: receipt.error.as_ref().map(|error| error.name.as_str()),
            open: receipt.open,
            replaces: false,
        }
    }
}

impl Task<'_> {
    pub(crate) fn record(&self) -> TaskRecord {
        TaskRecord {
            agent: self.agent.into(),
            id: self.id.into(),
            caller: self.caller.into(),
            context_id: self.context.into(),
            state: TaskState::from_name(self.state),
            updated: Timestamp::from_unix_millis(self.updated),
            gone: self.gone,
        }
    }
}

impl<'a> Frame<'a> {
    pub(crate) fn of(entry: &'a Entry) -> Self {
        let receipt = entry.receipt.as_deref();
        let task = entry.task.as_ref().map(|task| Task {
            agent: &task.agent,
            id: &task.id,
            caller: &task.caller,
            context: &task.context_id,
            state: task.state.as_str(),
            updated: task.updated.unix_millis(),
            gone: task.gone,
        });
        let claim = receipt.zip(entry.context_id.as_deref()).and_then(|(receipt, context)| {
            Some(Claim { agent: &receipt.agent, context, caller: receipt.caller.as_deref()? })
        });
        let time = || receipt.map_or_else(Timestamp::now, |receipt| receipt.time).unix_millis();
        let retry = entry.retry_key.map(|key| (key, time()));
        Self { receipt: receipt.map(Summary::of), task, claim, retry, json: &[] }
    }

    /// The checksum starts from the segment's number, so what an earlier segment left in the same
    /// file is never read as part of this one.
    pub(super) fn write(
        &self,
        receipt: Option<&Receipt>,
        segment: i64,
        to: &mut Vec<u8>,
    ) -> Result<()> {
        let start = to.len();
        to.extend([0; HEADER]);
        postcard::to_io(self, &mut *to)?;
        if let Some(receipt) = receipt {
            serde_json::to_writer(&mut *to, receipt)?;
        }
        let (header, body) = to[start..].split_at_mut(HEADER);
        header[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        header[4..].copy_from_slice(&checksum(segment, body));
        Ok(())
    }

    /// Reads the first frame of `bytes`, without checking its checksum.
    pub(super) fn read(bytes: &'a [u8]) -> Option<Self> {
        let (frame, json) = postcard::take_from_bytes(split(bytes)?.1).ok()?;
        Some(Self { json, ..frame })
    }

    pub(crate) fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let frame = Self::read(bytes)?;
            bytes = split(bytes)?.2;
            Some(frame)
        })
    }
}

/// How many bytes at the start of `bytes` are intact frames of `segment`.
pub(super) fn valid_length(bytes: &[u8], segment: i64) -> usize {
    let mut rest = bytes;
    while let Some((sum, body, after)) = split(rest)
        && !body.is_empty()
        && sum == checksum(segment, body)
    {
        rest = after;
    }
    bytes.len() - rest.len()
}

/// A frame's checksum, its body, and what follows it.
fn split(bytes: &[u8]) -> Option<([u8; 4], &[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (sum, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    Some((*sum, body, rest))
}

fn checksum(segment: i64, body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(segment as u32);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}
