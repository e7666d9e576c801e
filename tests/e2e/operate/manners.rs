//! Completions, man pages, colour, and the commands that messages suggest.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use leftoff_tests::Running;
use rustix::pty::{self, OpenptFlags};

use crate::{ok, run, tool};

#[test]
fn bash_completes_a_command_and_its_flags() {
    let tool = tool();
    tool.write("script", ok(&tool, "completions bash").stdout);
    let complete = "source ./script; COMP_WORDS=(leftoff reset --to-e); COMP_CWORD=2; \
                    _leftoff leftoff --to-e reset; echo ${COMPREPLY[*]}";
    let bash = Running::start(Command::new("bash").args(["-c", complete]).current_dir(tool.dir()));
    assert_eq!(bash.wait().expect_code(0).stdout, "--to-earliest\n");
}

#[test]
fn the_man_pages_have_each_commands_flags_and_examples() {
    let tool = tool();
    ok(&tool, "man --out pages");
    assert_eq!(ok(&tool, "man").stdout, tool.read("pages/leftoff.1"));
    let page = tool.read("pages/leftoff-reset.1").replace('\\', "");
    for text in ["--allow-skip", "EXAMPLES", "leftoff reset orders", "LEFTOFF_STORE"] {
        assert!(page.contains(text), "{text} is not in {page}");
    }
}

#[test]
fn an_error_has_colour_only_on_a_terminal_that_wants_it() {
    let tool = tool().env("TERM", "xterm").env("CLICOLOR", "1").env("CLICOLOR_FORCE", "0");
    let on_a_terminal = |no_color: bool| {
        let screen = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        pty::unlockpt(&screen).unwrap();
        let terminal = pty::ioctl_tiocgptpeer(&screen, OpenptFlags::RDWR | OpenptFlags::NOCTTY);
        let mut command = tool.command(["status"]);
        command.env_remove("NO_COLOR").envs(no_color.then_some(("NO_COLOR", "1")));
        assert_eq!(command.stderr(terminal.unwrap()).status().unwrap().code(), Some(2));
        let mut first = [0];
        File::from(screen).read_exact(&mut first).unwrap();
        first[0]
    };
    assert_eq!([false, true].map(on_a_terminal), [0x1b, b'e']);
    assert!(run(&tool, "status").stderr.starts_with("error: "));
}

#[test]
fn a_suggested_command_names_the_store_that_the_flag_named() {
    let tool = tool();
    ok(&tool, "ingest gen:?splits=1&records=10 --name s --store it's");
    let shorter = run(&tool, "--store it's ingest gen:?splits=1&records=5 --name s");
    shorter.expect_code(3).expect_stderr(r"leftoff --store 'it'\''s' reset s --split 0");
    ok(&tool, "ingest gen:?splits=1&records=10 --name s --store other");
    ok(&tool, "reset s --all-splits --to-earliest --execute --store other")
        .expect_stderr("leftoff --store other undo 1");
}

#[test]
fn a_run_says_that_it_passes_over_deleted_splits() {
    let (tool, ingest) = (tool(), "ingest gen:?splits=2&records=10 --name s");
    ok(&tool, ingest);
    ok(&tool, "delete s --all-splits --execute");
    ok(&tool, ingest).expect_stderr("\"0\" and 1 more: deleted in the store");
}
