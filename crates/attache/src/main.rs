fn main() -> std::process::ExitCode {
    attache::run()
}
