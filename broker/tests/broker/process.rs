//! The real binary, as a broker and as a command.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub struct Server {
    child: Child,
    pub address: String,
    pub directory: TempDir,
    flags: Vec<String>,
}

pub struct Ran {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

pub fn reentry() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_reentry"));
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("REENTRY_CLASSIC_PORT", "off");
    command.env("REENTRY_AMQP_PORT", "off").env("REENTRY_HTTP_PORT", "off");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn run(command: &mut Command, input: &[u8]) -> Ran {
    let mut child = command.spawn().unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_vec());
    std::thread::spawn(move || stdin.write_all(&input));
    let output = child.wait_with_output().unwrap();
    Ran { status: output.status, stdout: output.stdout, stderr: String::from_utf8(output.stderr).unwrap() }
}

pub fn signal(child: &mut Child, signal: Signal) -> ExitStatus {
    kill_process(Pid::from_child(child), signal).unwrap();
    child.wait().unwrap()
}

impl Ran {
    #[track_caller]
    pub fn text(self) -> String {
        assert!(self.status.success(), "{}", self.stderr);
        String::from_utf8(self.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(self) -> Vec<serde_json::Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn fails_with(self, cause: &str) {
        assert!(
            !self.status.success() && self.stderr.contains(cause),
            "expected {cause:?} in {:?}",
            self.stderr
        );
        assert_eq!(self.stdout, b"");
    }
}

fn serve(directory: &Path, port: &str, flags: &[String]) -> (Child, String) {
    let mut command = reentry();
    command.args(["serve", "--grpc-port", port, "--data-dir"]).arg(directory).args(flags);
    let mut child = command.stderr(Stdio::inherit()).spawn().unwrap();
    let address = await_ready(&mut child);
    (child, address)
}

/// Gives the gRPC address from the line that says that the broker is ready.
pub fn await_ready(broker: &mut Child) -> String {
    let line =
        BufReader::new(broker.stdout.take().unwrap()).lines().next().expect("the broker starts").unwrap();
    assert!(line.contains("ready"));
    line.split(' ').find_map(|field| field.strip_prefix("grpc=")).unwrap().into()
}

impl Server {
    pub fn start(flags: &[&str]) -> Self {
        let (directory, flags) =
            (tempfile::tempdir().unwrap(), Vec::from_iter(flags.iter().map(|&flag| flag.into())));
        let (child, address) = serve(directory.path(), "0", &flags);
        Self { child, address, directory, flags }
    }

    pub fn port(&self) -> &str {
        self.address.rsplit_once(':').unwrap().1
    }

    pub fn stop(&mut self, with: Signal) -> ExitStatus {
        signal(&mut self.child, with)
    }

    pub fn start_again(&mut self) {
        self.child = serve(self.directory.path(), self.port(), &self.flags).0;
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = reentry();
        command.env("REENTRY_SERVER", &self.address).args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments), b"")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
