//! Sends a message to any A2A agent, in whichever dialect it speaks, and prints the answer.
//!
//! `cargo run -p attache-transport --example client localhost:7702 hello`

use attache_transport::protocol::{Error, Event, Message, Part, Task};
use attache_transport::{Call, Client, ClientOptions};

pub(crate) async fn ask(agent: &str, text: &str) -> Result<String, Error> {
    let client = Client::connect(agent, &ClientOptions::default()).await?;
    let message = Message::user(uuid::Uuid::new_v4(), [Part::text(text)]);

    // This streams if the agent can, polls if it cannot, and recovers from a broken connection.
    let mut events = client.send_and_follow(&Call::default(), message.into()).await?;
    let mut task = Task::default();
    while let Some(event) = events.next().await.transpose()? {
        match &event.payload {
            Some(Event::Message(reply)) => return Ok(reply.text()),
            _ => task.apply(&event),
        }
    }
    let parts = task.artifacts.iter().flat_map(|artifact| &artifact.parts);
    Ok(format!("{}: {}", task.state(), parts.filter_map(Part::as_text).collect::<String>()))
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    let argument = |index, default: &str| std::env::args().nth(index).unwrap_or(default.into());
    println!("{}", ask(&argument(1, "localhost:7702"), &argument(2, "hello")).await?);
    Ok(())
}
