//! `attache login`: signs an operator in at the gateway's identity provider, by the device flow.

use std::time::Duration;

use serde_json::{Value, json};

use crate::admin::Connection;
use crate::failure::Failure;
use crate::output::{Output, word};
use crate::runtime;

/// Sign in to a gateway as an operator, with your company account
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  attache login --server https://agents.example\n  attache agent list --server https://agents.example"
)]
pub(crate) struct Args {
    #[command(flatten)]
    connection: Connection,
}

pub(crate) fn run(args: Args, out: Output) -> Result<(), Failure> {
    let (admin, slot) = (args.connection.without_token()?, args.connection.session_slot()?);
    runtime::block_on(async {
        let started: Value = admin.post(&["sign-in"], &json!({})).await?;
        out.note(format_args!(
            "To log in, open {} and confirm the code {}",
            word(&started["url"]),
            word(&started["userCode"])
        ));
        let mut seconds = started["intervalSeconds"].as_u64().unwrap_or(5);
        // The provider ends the wait, by refusing the code once it has expired.
        let mut session = loop {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            let mut progress: Value = admin
                .post(&["sign-in", "finish"], &json!({"deviceCode": started["deviceCode"]}))
                .await?;
            if progress["session"].is_object() {
                break progress["session"].take();
            }
            seconds += if progress["slowDown"] == true { 5 } else { 0 };
        };
        slot.write(&session, &slot.lock().await?)?;
        session.as_object_mut().map(|fields| fields.remove("token"));
        out.result(&session, || {
            for (label, field) in
                [("Operator", "name"), ("Role", "role"), ("Team", "team"), ("Until", "expires")]
            {
                out.field(label, word(&session[field]));
            }
        });
        Ok(())
    })
}
