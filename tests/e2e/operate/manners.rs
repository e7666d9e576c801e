//! Completions, man pages and colour.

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
    assert!(page.contains("--allow-skip") && page.contains("leftoff reset orders"), "{page}");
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
