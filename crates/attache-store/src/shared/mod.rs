//! The path of a call on PostgreSQL, which takes no lock that another gateway's calls need.
//!
//! Each step is one call of a function in `sql/0002_postgres.sql`, made for all the calls that wait
//! for that step: `sends` reserves a message, `tasks` looks up tasks and claims contexts, `rates`
//! counts against a rate limit, and `inbox` stores a call's entry. `upkeep` sends heartbeats, and
//! moves receipts from the inbox into the hash chain behind the calls.

mod batch;
pub(crate) mod import;
pub(crate) mod inbox;
pub(crate) mod rates;
pub(crate) mod sends;
pub(crate) mod tasks;
pub(crate) mod upkeep;

use std::time::Instant;

use batch::Batch;
use parking_lot::Mutex;

use crate::TaskRecord;
use crate::error::Result;
use crate::sql::{Location, Pool};

/// What the engine needs only on PostgreSQL.
pub(crate) struct Shared {
    /// One thread, which stores the log and sends the heartbeats. It never waits for the write lock.
    pub(crate) appender: Pool,
    /// Since when this gateway's heartbeats have had no gap. An outage that stopped them may have
    /// stopped the other gateways' too, so none is taken for dead until a whole time-out later.
    connected_since: Mutex<Instant>,
    tasks: Batch<Vec<u8>, Option<TaskRecord>>,
    claims: Batch<[Vec<u8>; 2], bool>,
    sends: Batch<sends::Asked, sends::SendState>,
    rates: Batch<rates::Asked, rates::Granted>,
}

impl Shared {
    pub(crate) fn new(location: &Location, gateway: i64) -> Result<Self> {
        Ok(Self {
            appender: Pool::start("store-appender", 1, location)?,
            connected_since: Mutex::new(Instant::now()),
            tasks: Batch::new(tasks::look_up_all),
            claims: Batch::new(tasks::claim_all),
            sends: Batch::new(move |db, asked| sends::reserve_all(db, gateway, asked)),
            rates: Batch::new(rates::take_all),
        })
    }
}
