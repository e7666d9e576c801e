//! The peer for files: Debian's rsyslog, tuned, and writing JSON lines of the same fields.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Result;
use crate::gateway::Run;
use crate::measure::ensure;

pub struct Rsyslog {
    root: PathBuf,
}

impl Rsyslog {
    /// Unpacks the packages in `dir`. Installing them would start a second logger on this machine.
    pub fn fetch(dir: &Path) -> Result<Self> {
        let script = "apt-get -qq download rsyslog libestr0 libfastjson4 liblognorm5 \
                      && for deb in *.deb; do dpkg-deb --extract \"$deb\" rsyslog; done";
        let status = Command::new("sh")
            .args(["-c", script])
            .current_dir(dir)
            .stderr(Stdio::null())
            .status()?;
        ensure(status.success(), "this suite needs Debian's rsyslog; run apt-get update")?;
        Ok(Self { root: dir.join("rsyslog") })
    }

    /// Follows `dir/logs/*.log` into `dir/out`.
    pub fn start(&self, dir: &Path) -> Result<Run> {
        let libraries = self.root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
        let (shown, config) = (dir.display(), dir.join("rsyslog.conf"));
        fs::create_dir(dir.join("state"))?;
        fs::write(
            &config,
            format!(
                r#"global(workDirectory="{shown}/state")
module(load="imfile" mode="inotify")
main_queue(queue.type="FixedArray" queue.size="8192" queue.dequeueBatchSize="4096")
template(name="json" type="list" option.jsonf="on") {{
  property(outname="split" name="$!metadata!filename" format="jsonf")
  property(outname="offset" name="$!metadata!fileoffset" format="jsonf")
  property(outname="value" name="msg" format="jsonf")
}}
input(type="imfile" file="{shown}/logs/*.log" tag="t" addMetadata="on" persistStateAfterSubmission="on" ruleset="RSYSLOG_DefaultRuleset")
if $inputname == "imfile" then action(type="omfile" file="{shown}/out" template="json" ioBufferSize="256k")
"#
            ),
        )?;
        let mut command = Command::new(self.root.join("usr/sbin/rsyslogd"));
        command.args(["-n", "-iNONE", "-f"]).arg(config).arg("-M").arg(libraries.join("rsyslog"));
        Ok(Run(command.env("LD_LIBRARY_PATH", libraries).stdin(Stdio::null()).spawn()?))
    }
}
