#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rootgraft::invariants::java_options(bytes));
