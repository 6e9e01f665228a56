//! Work that blocks, and signals: both reach the event loop through one socket that wakes it.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::{io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::engine::{Findings, Finished, Input};
use crate::entry::{Kind, TypeId};
use crate::error::{Error, Result};
use crate::hooks::schedule::Outcome;
use crate::notice::Notice;
use crate::os::clock;
use crate::store::FlashJob;
use crate::time::{Duration, Instant};
use crate::upstream::cpp::statistics::Meter;

/// A thread's stack. Reading a value nested to the limit is the deepest that one goes.
const STACK: usize = 192 * 1024;
/// How often a stop looks whether the programs have ended.
const JOIN_LOOK: Duration = Duration::from_millis(10);

/// An input from a thread, which cannot hold the engine's shared names.
#[cfg_attr(not(feature = "upstream-peers"), expect(dead_code, reason = "nothing is posted"))]
pub enum Event {
    Notice(Notice),
    Measured(IpAddr, Meter),
    Flash(FlashJob),
    Hooks(Kind, String, Vec<Outcome>),
    Scan(Findings),
    Vet(Vec<SocketAddr>),
    Post(u64, Result<Vec<u8>>),
}

impl Event {
    pub fn into_input(self) -> Option<Input<'static>> {
        Some(Input::Finished(match self {
            Self::Notice(notice) => return Some(Input::Notice(notice)),
            Self::Measured(peer, meter) => return Some(Input::Measured(peer, meter)),
            Self::Flash(job) => Finished::Flash(job),
            Self::Hooks(kind, name, outcomes) => {
                Finished::Hooks(TypeId::new(kind, &name).ok()?, Some(outcomes))
            }
            Self::Scan(findings) => Finished::Scan(findings),
            Self::Vet(routers) => Finished::Vet(routers),
            Self::Post(number, answer) => Finished::Post(number, answer),
        }))
    }
}

/// What threads share with the loop.
pub struct Mailbox {
    events: Mutex<Vec<Event>>,
    bell: UnixStream,
    /// Set when the daemon is to stop.
    pub stop: Arc<AtomicBool>,
}

impl Mailbox {
    pub fn send(&self, event: Event) {
        self.events.lock().unwrap_or_else(PoisonError::into_inner).push(event);
        self.ring();
    }

    /// Has the daemon stop, as SIGTERM does.
    pub fn stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
        self.ring();
    }

    fn ring(&self) {
        // If the socket is full, the loop is about to wake anyway.
        let _ = (&self.bell).write(&[0]);
    }
}

pub struct Workers {
    pub mailbox: Arc<Mailbox>,
    /// Readable when there is an event or a signal.
    pub wake: UnixStream,
    /// Set by SIGHUP.
    reload: Arc<AtomicBool>,
    /// The threads that run other programs, which a clean stop waits for.
    supervisors: Vec<JoinHandle<()>>,
}

impl Workers {
    pub fn new(catch_signals: bool) -> Result<Self> {
        Self::open(catch_signals).map_err(|error| Error::io("cannot start", &error))
    }

    fn open(catch_signals: bool) -> io::Result<Self> {
        let (wake, bell) = UnixStream::pair()?;
        wake.set_nonblocking(true)?;
        bell.set_nonblocking(true)?;
        let mailbox = Arc::new(Mailbox { events: Mutex::default(), bell, stop: Arc::default() });
        let reload = Arc::<AtomicBool>::default();
        if catch_signals {
            for (signal, flag) in
                [(SIGTERM, &mailbox.stop), (SIGINT, &mailbox.stop), (SIGHUP, &reload)]
            {
                signal_hook::flag::register(signal, Arc::clone(flag))?;
                signal_hook::low_level::pipe::register(signal, mailbox.bell.try_clone()?)?;
            }
        }
        Ok(Self { mailbox, wake, reload, supervisors: Vec::new() })
    }

    /// Whether SIGHUP has come since the last call.
    pub fn take_reload(&self) -> bool {
        self.reload.swap(false, Ordering::Relaxed)
    }

    pub fn stopping(&self) -> bool {
        self.mailbox.stop.load(Ordering::Relaxed)
    }

    /// Runs `work` on a thread. If it `supervises` a program, it has to heed a stop.
    pub fn spawn(
        &mut self,
        supervises: bool,
        work: Box<dyn FnOnce(&Mailbox) + Send>,
    ) -> io::Result<()> {
        let mailbox = Arc::clone(&self.mailbox);
        let thread = thread::Builder::new().stack_size(STACK).spawn(move || work(&mailbox))?;
        if supervises {
            self.supervisors.push(thread);
        }
        Ok(())
    }

    /// Waits for the programs that are being run to end, at most until `deadline`.
    pub fn join(&mut self, deadline: Instant) {
        while self.busy() && clock::now() < deadline {
            clock::sleep(JOIN_LOOK);
        }
    }

    fn busy(&mut self) -> bool {
        self.supervisors.retain(|thread| !thread.is_finished());
        !self.supervisors.is_empty()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        while (&self.wake).read(&mut [0; 64]).is_ok_and(|read| read > 0) {}
        self.busy();

        std::mem::take(&mut self.mailbox.events.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
