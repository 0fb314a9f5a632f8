//! An agent that shouts back, in all six dialects on one port.
//!
//! `cargo run -p attache-transport --example agent 127.0.0.1:7702`

use attache_transport::protocol::{
    AgentCapabilities, AgentCard, AgentSkill, Answer, Error, Message, Part, SendMessageRequest,
    SendMessageResponse,
};
use attache_transport::{Agent, Call, Server};
use tokio::net::TcpListener;

struct Shouter;

impl Agent for Shouter {
    async fn send_message(
        &self,
        _: &Call,
        request: SendMessageRequest,
    ) -> Result<SendMessageResponse, Error> {
        let heard = request.message.unwrap_or_default();
        let id = format!("re-{}", heard.message_id);
        let reply = Message::agent(id, [Part::text(heard.text().to_uppercase())]);
        Ok(Answer::Message(reply.with_context_id(heard.context_id)).into())
    }
}

pub(crate) async fn serve(listener: TcpListener) -> std::io::Result<()> {
    let skill = AgentSkill::default().with_id("shout").with_name("Shout");
    let card = AgentCard::default()
        .with_name("shouter")
        .with_description("Says what it hears, louder.")
        .with_version("1.0.0")
        .with_capabilities(AgentCapabilities::default())
        .with_default_input_modes(["text/plain".into()])
        .with_default_output_modes(["text/plain".into()])
        .with_skills([skill
            .with_description("Turns text to capitals.")
            .with_tags(["text".into()])]);
    Server::new(card, Shouter).serve(listener, std::future::pending()).await
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7702".into());
    let listener = TcpListener::bind(address).await?;
    println!("Listening on http://{}", listener.local_addr()?);
    serve(listener).await
}
