//! The testbed's end of the line to the agent in a guest.

use std::collections::BTreeMap;
use std::io::{BufReader, Read, Write};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use guest_agent::{GREETING, Reply, Request};

use crate::netns::isolation::check_interrupt;
use crate::threads::lock;

/// How long a boot or a command may take. A busy host slows an emulated CPU tenfold.
const PATIENCE: Duration = Duration::from_secs(300);
const GLANCE: Duration = Duration::from_millis(200);

/// Who waits for which reply, or none once the line is dead.
type Waiting = Arc<Mutex<Option<BTreeMap<u32, Sender<Reply>>>>>;

/// What comes up the line before the replies do.
enum Sign {
    Prompt,
    Greeting,
}

pub struct Agent {
    requests: Mutex<Box<dyn Write + Send>>,
    waiting: Waiting,
    numbers: AtomicU32,
}

fn listen(port: impl Read, signs: &Sender<Sign>, waiting: &Waiting) -> Option<()> {
    let (mut port, mut heard) = (BufReader::new(port), Vec::new());
    while !heard.ends_with(GREETING) {
        heard.push(port.by_ref().bytes().next()?.ok()?);
        if heard.ends_with(b"# ") {
            signs.send(Sign::Prompt).ok()?;
        }
    }
    signs.send(Sign::Greeting).ok()?;
    loop {
        let (number, reply) = Reply::read(&mut port).ok()?;
        if let Some(asker) = lock(waiting).as_mut()?.remove(&number) {
            // An asker that has given up is no error.
            let _ = asker.send(reply);
        }
    }
}

/// The next message, or none if its sender is gone. `idle` is called while there is none.
fn receive<T>(from: &Receiver<T>, mut idle: impl FnMut()) -> Result<Option<T>> {
    let began = Instant::now();
    loop {
        match from.recv_timeout(GLANCE) {
            Err(RecvTimeoutError::Timeout) => idle(),
            message => return Ok(message.ok()),
        }
        check_interrupt()?;
        ensure!(began.elapsed() < PATIENCE, "no answer in {} s", PATIENCE.as_secs());
    }
}

impl Agent {
    /// Waits for the agent's greeting. With a `login`, the port has a shell on it, at whose prompt
    /// that line starts the agent.
    pub fn connect(
        mut requests: impl Write + Send + 'static,
        replies: impl Read + Send + 'static,
        mut login: Option<&str>,
    ) -> Result<Self> {
        let waiting: Waiting = Arc::new(Mutex::new(Some(BTreeMap::new())));
        let ((signs, heard), shared) = (mpsc::channel(), waiting.clone());
        thread::spawn(move || {
            listen(replies, &signs, &shared);
            *lock(&shared) = None;
        });
        let mut pressed = Instant::now();
        loop {
            // A key wakes the shell. If the port is closed, the listener says so.
            let press_enter = || {
                if login.is_some() && pressed.elapsed() > Duration::from_secs(2) {
                    (pressed, _) = (Instant::now(), requests.write_all(b"\n"));
                }
            };
            match receive(&heard, press_enter)? {
                Some(Sign::Greeting) => break,
                Some(Sign::Prompt) => {
                    login.take().map(|line| writeln!(requests, "{line}")).transpose()?;
                }
                None => bail!("QEMU ended"),
            }
        }
        Ok(Self { requests: Mutex::new(Box::new(requests)), waiting, numbers: AtomicU32::new(0) })
    }

    /// The reply, or none if the guest stopped first.
    pub fn ask(&self, request: &Request) -> Result<Option<Reply>> {
        let (number, (asker, reply)) =
            (self.numbers.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        match lock(&self.waiting).as_mut() {
            Some(waiting) => waiting.insert(number, asker),
            None => return Ok(None),
        };
        match request.write(number, &mut *lock(&self.requests)) {
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => return Ok(None),
            written => written?,
        }
        receive(&reply, || {})
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, pipe};

    use super::*;

    #[test]
    fn logs_in_asks_and_notices_the_end() {
        let ((heard, requests), (replies, mut said)) = (pipe().unwrap(), pipe().unwrap());
        let guest = thread::spawn(move || {
            let mut heard = BufReader::new(heard);
            said.write_all(b"BusyBox\r\nroot@OpenWrt:~# ").unwrap();
            let typed = heard.by_ref().lines().map(Result::unwrap).find(|line| !line.is_empty());
            assert_eq!(typed.unwrap(), "exec agent");
            said.write_all(&[b"exec agent\r\n", GREETING].concat()).unwrap();
            let (number, _) = Request::read(&mut heard).unwrap();
            Reply { code: 7, ..Reply::default() }.write(number, &mut said).unwrap();
            Request::read(&mut heard).unwrap();
        });
        let agent = Agent::connect(requests, replies, Some("exec agent")).unwrap();
        assert_eq!(agent.ask(&Request::SetClock(1)).unwrap().unwrap().code, 7);
        assert_eq!(agent.ask(&Request::SetClock(2)).unwrap(), None);
        guest.join().unwrap();
    }
}
