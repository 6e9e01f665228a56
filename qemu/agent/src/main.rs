//! Serves the testbed's requests on standard input and output, which are a port of the guest. As
//! `guest-agent air WIRE...`, it carries the radio's frames.

mod air;
mod netlink;

use std::convert::Infallible;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use guest_agent::{GREETING, Reply, Request};
use nix::libc;
use nix::sys::termios::{self, SetArg};

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Err(error) = match arguments.split_first() {
        Some((first, wires)) if first == "air" => air::carry(wires),
        _ => serve_port(),
    };
    eprintln!("guest-agent: {error}");
    ExitCode::FAILURE
}

fn serve_port() -> io::Result<Infallible> {
    // `Stdout` would send a frame line by line.
    let mut port = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if port.is_terminal() {
        let mut settings = termios::tcgetattr(&port)?;
        termios::cfmakeraw(&mut settings);
        termios::tcsetattr(&port, SetArg::TCSAFLUSH, &settings)?;
    }
    port.write_all(GREETING)?;
    let port = Arc::new(Mutex::new(port));
    let mut requests = BufReader::new(io::stdin());
    loop {
        let (number, request) = Request::read(&mut requests)?;
        let port = Arc::clone(&port);
        thread::spawn(move || {
            let reply = serve(request).unwrap_or_else(|error| Reply {
                code: 127,
                stderr: error.to_string().into(),
                ..Reply::default()
            });
            reply.write(number, &mut *port.lock().expect("no thread panics with the port"))
        });
    }
}

fn serve(request: Request) -> io::Result<Reply> {
    match request {
        Request::Run { command, input } => run(&command, &input),
        Request::SetClock(time) => set_clock(time).map(|()| Reply::default()),
    }
}

fn run(command: &[Vec<u8>], input: &[u8]) -> io::Result<Reply> {
    let mut words = command.iter().map(|word| OsStr::from_bytes(word));
    let mut child = Command::new(words.next().unwrap_or_default())
        .args(words)
        .stdin(if input.is_empty() { Stdio::null() } else { Stdio::piped() })
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let output = thread::scope(|scope| {
        if let Some(mut stdin) = child.stdin.take() {
            // A program may well end without reading its input.
            scope.spawn(move || stdin.write_all(input).ok());
        }
        child.wait_with_output()
    })?;
    let status = output.status;
    let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
    Ok(Reply { code: code as u8, stdout: output.stdout, stderr: output.stderr })
}

/// The call that takes 64-bit seconds, which the `libc` crate has no name for on 32-bit targets.
const CLOCK_SETTIME: libc::c_long = if cfg!(target_pointer_width = "64") {
    libc::SYS_clock_settime
} else if cfg!(target_arch = "mips") {
    4404
} else {
    404
};

#[allow(unsafe_code, reason = "neither `date` nor `nix` can set a date past 2038 on 32 bits")]
fn set_clock(time: i64) -> io::Result<()> {
    // Linux refuses a date that would put the boot before 1970.
    let uptime = std::fs::read_to_string("/proc/uptime")?;
    let uptime: i64 = uptime.split('.').next().and_then(|whole| whole.parse().ok()).unwrap_or(0);
    let timespec: [i64; 2] = [time.max(uptime + 2), 0];
    // SAFETY: the kernel only reads `timespec`, which has the layout of its `__kernel_timespec`.
    match unsafe { libc::syscall(CLOCK_SETTIME, libc::CLOCK_REALTIME, timespec.as_ptr()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
