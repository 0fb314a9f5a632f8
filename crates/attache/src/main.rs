/// The system's allocator took a tenth of the CPU time of a call.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Freed memory goes back at once. Otherwise an idle gateway keeps it, and a large part counts twice.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    attache::run()
}
