//! Where a test works.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

pub const PAIR: &str = "routing = 'none'\n[topology]\nline = ['a', 'b']\n";
pub const WRITE: &str = "[[step]]\nwrite = { on = 'a', type = 't', key = 'k', value = 'hello' }\n";

/// A folder to work in, with a scenario `s.toml`.
pub struct Desk(pub TempDir);

impl Desk {
    pub fn new(scenario: &str) -> Self {
        let desk = Self(TempDir::new().unwrap());
        fs::write(desk.path("s.toml"), scenario).unwrap();
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Makes an executable file, and the folders that it is in.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    /// Runs a script of the user's own there, and returns what it prints.
    pub fn shell(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.0.path()).env_remove("CARGO");
        let output = shell.env("PROJECT", env!("CARGO_MANIFEST_DIR")).output().unwrap();
        let [said, complaint] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success(), "{script}: {said}{complaint}");
        said
    }

    /// Runs `s.toml`, which has to end with this code.
    pub fn expect(&self, code: i32, options: &[&str]) -> String {
        let (actual, said) = self.run(&[&["run", "s.toml"], options].concat(), "");
        assert_eq!(actual, code, "{said}");
        said
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_testbed"));
        command.args(arguments).current_dir(self.0.path()).env_remove("CARGO");
        // Everything that it starts inherits this.
        command.env("TESTBED_TEST", self.0.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// The exit code, and all that was printed.
    pub fn run(&self, arguments: &[&str], input: &str) -> (i32, String) {
        let mut child = self.command(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (output.status.code().unwrap(), said)
    }

    pub fn processes(&self) -> usize {
        let mark = format!("TESTBED_TEST={}\0", self.0.path().display());
        let ours = |entry: &fs::DirEntry| {
            let environment = fs::read(entry.path().join("environ")).unwrap_or_default();
            String::from_utf8_lossy(&environment).contains(&mark)
        };
        fs::read_dir("/proc").unwrap().flatten().filter(ours).count()
    }
}

/// A pair of nodes, with a step for each line.
pub fn pair(steps: &str) -> String {
    let steps = steps.lines().map(str::trim).filter(|line| !line.is_empty());
    steps.fold(PAIR.into(), |text, step| format!("{text}[[step]]\n{step}\n"))
}
