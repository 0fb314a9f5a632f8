#[test]
fn the_seeds_and_all_that_fuzzing_has_found_pass() {
    for (name, target) in attache_fuzz::TARGETS {
        let folder = format!("{}/inputs/{name}", env!("CARGO_MANIFEST_DIR"));
        let paths: Vec<_> =
            std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
        assert!(!paths.is_empty());
        for path in paths {
            println!("{}", path.display());
            target(&std::fs::read(path).unwrap());
        }
    }
}

/// A search that needs no fuzzing build: at each place in each seed, cut it, drop a byte, or put in
/// something that means much to HTTP.
#[test]
fn the_http1_client_agrees_with_hyper_on_every_small_change_to_a_seed() {
    let (_, target) = attache_fuzz::TARGETS.into_iter().find(|it| it.0 == "http1").unwrap();
    let pieces = ["", "\r", "\n", "\r\n", " ", "\t", ",", ";", ":", "+", "0", "1", "f", "\0", "é"];
    let mut changes = 0;
    for seed in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/inputs/http1")).unwrap() {
        let seed = std::fs::read(seed.unwrap().path()).unwrap();
        for at in 0..seed.len().min(256) {
            target(&seed[..at]);
            for piece in pieces.map(str::as_bytes) {
                target(&[&seed[..at], piece, &seed[at..]].concat());
                target(&[&seed[..at], piece, &seed[at + 1..]].concat());
                changes += 2;
            }
        }
    }
    assert!(changes > 10_000);
}
