//! Compares the id of a JSON-RPC answer with that of its request, so that a client never takes
//! the answer to one call for the answer to another.

use serde_json::value::RawValue;

/// Whether an answer with the id `answered` may belong to the request with the id `sent`.
///
/// Agents that pass the id through a string or a float write `"7"` or `7.0`. An absent or null id
/// (`None`) is accepted: JSON-RPC prescribes null when the request could not be read.
pub fn rpc_id_matches(sent: u64, answered: Option<&RawValue>) -> bool {
    answered.is_none_or(|id| {
        let number = id.get().trim_matches('"');
        match number.parse::<u64>() {
            Ok(whole) => whole == sent,
            Err(_) => number.parse() == Ok(sent as f64),
        }
    })
}
