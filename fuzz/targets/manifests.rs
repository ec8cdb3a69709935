#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rootgraft::invariants::server::manifests(bytes));
