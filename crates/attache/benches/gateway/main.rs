//! What the gateway costs, measured on Linux beside nginx: `cargo bench -p attache [-- SECTION...]`.
//!
//! It needs `nginx`, `wrk`, `openssl` and PostgreSQL. All traffic stays on loopback, and every loop has a
//! count or a deadline. `ATTACHE_BINARY` names a gateway to measure in place of the one that Cargo built.

mod agent;
mod baseline;
mod cluster;
mod database;
mod keys;
mod mcp;
mod memory;
mod pairs;
mod process;
mod proxy;
mod registry;
mod rules;
mod stored;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const SECTIONS: [&str; 13] = [
    "proxy", "tls", "cluster", "pairs", "streams", "file", "artifact", "registry", "keys", "teams",
    "mcp", "rules", "stored",
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    rlimit::increase_nofile_limit(u64::MAX)?;
    let mut wanted: Vec<_> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if wanted.is_empty() {
        wanted = SECTIONS.map(String::from).into();
    }
    for section in wanted {
        println!("\n## {section}");
        match section.as_str() {
            "proxy" => proxy::plain().await?,
            "tls" => proxy::with_tls().await?,
            "cluster" => cluster::run().await?,
            "pairs" => pairs::run().await?,
            "streams" => memory::streams().await?,
            "file" => memory::file().await?,
            "artifact" => memory::artifact().await?,
            "registry" => registry::run().await?,
            "keys" => keys::run().await?,
            "teams" => keys::in_teams().await?,
            "mcp" => mcp::run().await?,
            "rules" => rules::run().await?,
            "stored" => stored::run().await?,
            "baseline" => baseline::run().await?,
            _ => {
                return Err(
                    format!("the sections are {}, and baseline", SECTIONS.join(", ")).into()
                );
            }
        }
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}
