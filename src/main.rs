/// A review makes many small allocations, for which glibc's allocator takes a seventh of the server's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    rootgraft::run_cli()
}
