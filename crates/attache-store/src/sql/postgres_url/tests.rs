//! What URLs and variables are read as. Nothing here connects.

use super::*;

fn parse(url: &str, variables: &[(&str, &str)]) -> Result<Server> {
    let variables = variables.iter().map(|(name, value)| ((*name).into(), (*value).into()));
    Server::parse_in(url, &Environment { variables: variables.collect(), home: None })
}

/// Each attempt, as `user:password@host:port/database mode`.
fn attempts(url: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let server = parse(url, variables).unwrap();
    let show = |it: &Config| {
        let password = it.get_password().unwrap_or_default().escape_ascii();
        let (user, database) = (it.get_user().unwrap(), it.get_dbname().unwrap());
        format!("{user}:{password}@{}/{database} {:?}", place(it), it.get_ssl_mode())
    };
    server.configs.iter().map(show).collect()
}

#[test]
fn reads_both_forms() {
    for (url, expected) in [
        ("postgres://ann:p%40%2F%FF@db:7/a%20b", &["ann:p@/\\xff@db:7/a b Require"][..]),
        ("postgresql://ann:100%?@db", &["ann:100%?@db:5432/ann Require"]),
        ("postgres://x@db/y?user=ann@corp&dbname=z&port=1&port=7", &["ann@corp:@db:7/z Require"]),
        ("postgres://ann@[::1]:7,db/d", &["ann:@::1:7/d Require", "ann:@db:5432/d Require"]),
        ("postgres://ann@%2Frun%2Fpg/d", &["ann:@/run/pg:5432/d Disable"]),
        (
            "postgres:///d?host=/run/pg,db&port=7&user=a",
            &["a:@/run/pg:7/d Disable", "a:@db:7/d Require"],
        ),
        (r"host = db user=a\ b password='it\'s' dbname=''", &["a b:it\\'s@db:5432/a b Require"]),
        ("hostaddr=192.0.2.1 host=db user=a", &["a:@192.0.2.1:5432/a Require"]),
        ("host=db user=a sslmode=allow", &["a:@db:5432/a Disable", "a:@db:5432/a Require"]),
        ("host=db user=a sslmode=prefer", &["a:@db:5432/a Prefer", "a:@db:5432/a Disable"]),
    ] {
        assert_eq!(attempts(url, &[("PGSSLMODE", "require")]), expected, "{url}");
    }
}

#[test]
fn the_url_wins_over_the_service_and_that_over_the_variables() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[other]\nuser=no\n[prod]\n# note\nport=7\ndbname=no\n[last]\nuser=no")
        .unwrap();
    let variables = [
        ("PGSERVICEFILE", file.path().to_str().unwrap()),
        ("PGSERVICE", "prod"),
        ("PGHOST", "db"),
        ("PGPORT", "1"),
        ("PGUSER", "ann"),
        ("PGPASSWORD", "secret"),
        ("PGREQUIRESSL", "1"),
    ];
    assert_eq!(attempts("postgres:///d", &variables), ["ann:secret@db:7/d Require"]);
}

#[test]
fn without_a_host_it_is_the_usual_socket() {
    let expected = format!("a:@{}:5432/a Disable", default_socket_folder());
    assert_eq!(attempts("user=a", &[]), [expected]);
}

#[cfg(unix)]
#[test]
fn each_host_has_its_own_password_from_a_private_file() {
    use std::os::unix::fs::PermissionsExt;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "#a:*:*:*:no\na:1:*:*:no\na:*:d:u:x\\:y:z\r\n*:*:*:u:other\n").unwrap();
    let (url, path) = ("postgres://u@a,b/d?ssl=true", file.path().to_str().unwrap());
    let found = attempts(url, &[("PGPASSFILE", path)]);
    assert_eq!(found, ["u:x:y@a:5432/d Require", "u:other@b:5432/d Require"]);
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o644)).unwrap();
    assert_eq!(attempts(url, &[("PGPASSFILE", path)])[0], "u:@a:5432/d Require");
}

#[test]
fn a_demand_that_cannot_be_met_is_refused_by_name() {
    for pair in [
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "requirepeer=postgres",
        "sslcertmode=require",
        "sslmode=prefer sslrootcert=system",
        "sslmode=allow sslrootcert=system",
        "sslnegotiation=direct",
        "ssl_max_protocol_version=TLSv1.1",
        "target_session_attrs=standby",
        "port=1,2,3",
        "colour=red",
    ] {
        let error = parse(&format!("host=db,/run/pg user=a {pair}"), &[]).err().expect(pair);
        assert!(error.to_string().contains(pair.split('=').next().unwrap()), "{error}");
    }
    let error = parse("host=db user=a", &[("PGSSLMODE", "on")]).err().unwrap();
    assert!(error.to_string().contains("PGSSLMODE"), "{error}");
}

#[test]
fn what_attache_0_1_took_beyond_libpq_still_works() {
    let url = "postgres://a@db?&options=-c%20a=b&&keepalives_retries=4&connect_timeout=0";
    let config = parse(url, &[]).unwrap().configs.remove(0);
    assert_eq!((config.get_options(), config.get_keepalives_retries()), (Some("-c a=b"), Some(4)));
}
