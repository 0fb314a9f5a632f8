//! The `attache` binary. Its commands are in the library, so that tests can use them.

/// The system's allocator took a tenth of the CPU time of a call.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    attache::run()
}
