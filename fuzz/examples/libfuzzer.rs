#![no_main]

use std::sync::LazyLock;

use attache_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.0 == name).expect("use fuzz/run").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
