/// A review makes many small allocations, for which glibc's allocator takes a seventh of the server's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// By default it holds on to free memory for seconds, which adds to the peak in a burst. It waits four times this.
const PURGE_DELAY_MS: std::ffi::c_long = 25;

fn main() -> std::process::ExitCode {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
    rootgraft::run_cli()
}
