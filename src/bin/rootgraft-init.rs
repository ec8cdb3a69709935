fn main() -> std::process::ExitCode {
    rootgraft::run_init()
}
