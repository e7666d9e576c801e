//! The Postgres source, against a real server.

mod bad_input;
mod conformance;
mod events;
mod ingest;
mod logins;
#[cfg(feature = "kafka")]
mod outage;
mod outputs;
mod proxies;
mod publications;
mod restores;
mod rig;
mod slots;
mod snapshot;

/// Runs this binary again, with the settings of the other server.
#[test]
fn the_same_tests_pass_on_version_18() {
    let mut tests = std::process::Command::new(std::env::current_exe().unwrap());
    tests.args(["postgres::", "--skip", "on_version_18", "--skip", "postgres::outputs"]);
    for name in ["PORT", "PROGRAMS"] {
        let value =
            leftoff_tests::server::setting("postgres", &format!("LEFTOFF_TEST_POSTGRES_18_{name}"));
        tests.env(format!("LEFTOFF_TEST_POSTGRES_{name}"), value);
    }
    let output = tests.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("postgres::restores"), "{said}");
}
