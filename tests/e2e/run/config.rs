//! The config file: its forms, its mistakes and its reloads.

use std::os::unix::net::UnixDatagram;
use std::path::Path;

use leftoff_tests::DEADLINE;

use super::*;
use crate::file::rig::{append, lines};
use crate::ok;

#[test]
fn the_sample_runs_from_another_folder_and_then_finds_nothing_new() {
    let (tool, samples) = (tool(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../samples"));
    for name in [FILE, "app.log", "access.log"] {
        tool.write(&format!("samples/{name}"), std::fs::read(samples.join(name)).unwrap());
    }
    let readme = std::fs::read_to_string(samples.join("../README.md")).unwrap();
    assert!(readme.contains(tool.read("samples/leftoff.toml").split_once("\nstore").unwrap().1));
    assert_eq!(ok(&tool, "run samples/leftoff.toml --check").stdout, "ok: 2 pipelines\n");
    assert_eq!(tool.path("samples").read_dir().unwrap().count(), 3);
    let records =
        tool.read("samples/app.log").lines().filter(|line| line.starts_with("20")).count() + 40;
    ok(&tool, "run samples/leftoff.toml --once").expect_stderr(&format!("{records} new records"));
    assert_eq!(ok(&tool, "run samples/leftoff.toml --once").stderr, "0 new records\n");
}

#[test]
fn a_job_moves_between_ingest_and_run_without_losing_its_place() {
    let tool = tool();
    tool.write(
        FILE,
        format!("\u{feff}# as Notepad saves it\n{}", copying("a")).replace('\n', "\r\n"),
    );
    for round in 0..4 {
        append(&tool, "a.log", lines("a", round * 3..round * 3 + 3));
        let line = ["ingest a.log --name a --out a.out --format raw", "run leftoff.toml --once"]
            [round % 2];
        ok(&tool, line).expect_stderr("3 new records");
    }
    assert_eq!(tool.read("a.out"), lines("a", 0..12));
}

#[test]
fn a_wrong_file_is_exit_2_with_its_line_and_the_way_out_and_makes_nothing() {
    let many = String::from_iter((0..300).map(|number| copying(&format!("p{number}"))));
    let long_pattern = format!("multiline = '{}'", "a".repeat(5000));
    for (more, line, words) in [
        ("multi_line = 'x'", 6, r#"the nearest name is "multiline""#),
        ("multiline = '('", 6, "unclosed group"),
        (r"multiline = '(\w{999}){999}'", 6, "size limit"),
        (&long_pattern, 6, "4096 bytes"),
        (r#"multiline = "^\d""#, 6, "single ones"),
        ("spool = 2", 6, "as in 2GiB"),
        ("settings = 'missing'", 6, "can't read the settings file"),
        ("setting = 'a=${NO_SUCH_VARIABLE}'", 6, "NO_SUCH_VARIABLE is not set"),
        (
            "[pipeline.b]\nurl = 'b.log'\nout = './a.out'",
            8,
            r#"the output of the pipeline "a" too"#,
        ),
        ("[pipeline.b]\nurl = '*.out'\nout = 'b'", 4, r#"an input of the pipeline "b""#),
        ("[pipeline.b]\nurl = 'b.log'\nout = 'missing/b'", 8, "make its folder first"),
        ("[pipeline.b]\nurl = 'ftp://host/b'", 7, "no source for ftp"),
        ("[pipeline.b]\nurl = 'gen:'\ncontainer = true", 8, "`container` does not apply"),
        ("[pipeline.b]\nurl = 'kafka://127.0.0.1:1/t'\ngroup = 'g'\nspool = '1GiB'", 9, "overtake"),
        ("[pipeline.b]\nurl = 'b.log'\nexec = ''", 8, "is empty"),
        ("[pipeline.a]", 6, "duplicate key"),
        (&many, 2, "the limit is 256"),
    ] {
        let tool = configured(&format!("{}{more}", copying("a")));
        for flags in ["", " --check", " --once"] {
            let output = crate::run(&tool, &format!("run leftoff.toml{flags}")).expect_code(2);
            output.expect_stderr(&format!("leftoff.toml, line {line}: ")).expect_stderr(words);
        }
        assert_eq!(tool.dir().read_dir().unwrap().count(), 1, "{more}");
    }
    let tool = tool();
    tool.write(
        FILE,
        Vec::from_iter("\u{feff}store = 'a'".encode_utf16().flat_map(u16::to_le_bytes)),
    );
    once(&tool).expect_code(2).expect_stderr("save it as UTF-8");
    crate::run(&tool, "run /dev/zero").expect_code(2).expect_stderr("over 1 MiB");
}

#[test]
fn a_secret_comes_from_the_environment_or_a_file_and_is_never_shown_or_stored() {
    let tool = configured(
        "[pipeline.a]\nurl = '${LOGS}'\nspool = '1MiB'\nout = 'kafka://127.0.0.1:1/t'\n\
         [pipeline.a.out-setting]\nsasl.username = '${WHO}'\nsasl.password = '${file:secret}'\n\
         security.protocol = 'sasl_plaintext'\nsasl.mechanism = 'PLAIN'",
    );
    let tool = tool.env("LOGS", "a.log").env("WHO", "me");
    tool.write("secret", "hunter2\r\n");
    tool.write("a.log", "one\n");
    let mut running = tool.spawn(["-vv", "run", FILE]);
    running.wait_until("it runs", |running| running.stderr().contains("note: running"));
    let health = await_health(&mut running, 503, |one| {
        one["spool"]["records"] == 1 && one["state"] == "cut off"
    });
    let mut shown = format!("{health:?}{}{}", ok(&tool, "dump").stdout, ok(&tool, "status").stdout);
    shown += &running.terminate().expect_code(0).stderr;
    for file in ["state.redb", "journal"] {
        shown += &String::from_utf8_lossy(&std::fs::read(tool.store().join(file)).unwrap());
    }
    assert!(!shown.contains("hunter2"));
}

#[test]
fn a_reload_starts_and_stops_what_has_changed_and_leaves_the_rest_alone() {
    let tool = configured(&["a", "b", "c"].map(copying).concat());
    let write = |round: usize| {
        ["a", "b", "c", "d"]
            .map(|name| append(&tool, &format!("{name}.log"), lines(name, round..round + 1)))
    };
    write(0);
    let mut running = start(&tool);
    await_health(&mut running, 200, |one| one["records"] == 1);

    for bad in ["nonsense", "listen = '127.0.0.1:1'\n[pipeline.a]\nurl = 'a.log'"] {
        tool.write(FILE, bad);
        assert!(!reload(&mut running));
    }
    assert_eq!(await_health(&mut running, 200, |one| one["records"] == 1).len(), 3);

    configure(
        &tool,
        &[copying("d"), copying("b").replace("b.out", "b2.out"), copying("a")].concat(),
    );
    assert!(reload(&mut running));
    await_text(&tool, &mut running, "b2.out", "");
    write(1);
    let counts = |one: &Value| one["records"] == if one["name"] == "b" { 1 } else { 2 };
    assert_eq!(await_health(&mut running, 200, counts).len(), 3);
    running.terminate().expect_code(0);
    for (file, name, numbers) in
        [("a", "a", 0..2), ("b", "b", 0..1), ("b2", "b", 1..2), ("c", "c", 0..1), ("d", "d", 0..2)]
    {
        assert_eq!(tool.read(&format!("{file}.out")), lines(name, numbers));
    }
}

#[test]
fn systemd_hears_of_the_start_a_reload_and_the_stop_and_its_watchdog_is_fed() {
    let tool = configured(&copying("a"));
    let (path, mut message) = (tool.path("notify"), [0; 512]);
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut hear = |words: &str| loop {
        let length = systemd.recv(&mut message).unwrap();
        if String::from_utf8_lossy(&message[..length]).contains(words) {
            break;
        }
    };
    let tool = tool.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "300000");
    let mut command = std::process::Command::new("sh");
    let leftoff = tool.command(["run", FILE]);
    command
        .args(["-c", r#"WATCHDOG_PID=$$ exec "$0" "$@""#])
        .arg(leftoff.get_program())
        .args(leftoff.get_args());
    let variables = leftoff.get_envs().filter_map(|(name, value)| Some((name, value?)));
    let mut running = Running::start(command.envs(variables).current_dir(tool.dir()));
    hear("READY=1");
    ok(&tool, "status");
    (0..3).for_each(|_| hear("WATCHDOG=1"));
    running.signal(Signal::HUP);
    ["RELOADING=1", "READY=1"].into_iter().for_each(&mut hear);
    running.signal(Signal::TERM);
    hear("STOPPING=1");
    running.wait().expect_code(0);
}
