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
