//! Work that blocks, and signals: both reach the event loop through one socket that wakes it.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::notice::Notice;
use crate::state::Kind;

/// A thread's result.
pub enum Event {
    Notice(Notice),
    /// The flash's job has run.
    Stored,
    /// A type's hooks have run, and these failed.
    HooksRan(Kind, String, Vec<PathBuf>),
    /// The hosts that a scan found, and why the administrator's helper failed.
    Scanned(Vec<SocketAddr>, Option<String>),
    /// A Lua peer's answer to the attempt with this ticket.
    #[cfg(feature = "upstream-peers")]
    Answered(u64, crate::error::Result<Vec<u8>>, crate::upstream::statistics::Meter),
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
        // If the socket is full, the loop is about to wake anyway.
        let _ = (&self.bell).write(&[0]);
    }
}

pub struct Workers {
    pub mailbox: Arc<Mailbox>,
    /// Readable when there is an event or a signal.
    pub wake: UnixStream,
    /// Set by SIGHUP.
    pub reload: Arc<AtomicBool>,
    /// The threads that run other programs, which a clean stop waits for.
    supervisors: Vec<JoinHandle<()>>,
}

impl Workers {
    pub fn new(catch_signals: bool) -> io::Result<Self> {
        let (wake, bell) = UnixStream::pair()?;
        wake.set_nonblocking(true)?;
        bell.set_nonblocking(true)?;
        let (stop, reload) = (Arc::default(), Arc::default());
        if catch_signals {
            for (signal, flag) in [(SIGTERM, &stop), (SIGINT, &stop), (SIGHUP, &reload)] {
                signal_hook::flag::register(signal, Arc::clone(flag))?;
                signal_hook::low_level::pipe::register(signal, bell.try_clone()?)?;
            }
        }
        let mailbox = Arc::new(Mailbox { events: Mutex::default(), bell, stop });
        Ok(Self { mailbox, wake, reload, supervisors: Vec::new() })
    }

    pub fn stopping(&self) -> bool {
        self.mailbox.stop.load(Ordering::Relaxed)
    }

    /// Runs `work` on a thread. If it `supervises` a program, it has to heed [`Mailbox::stop`].
    pub fn spawn(
        &mut self,
        supervises: bool,
        work: Box<dyn FnOnce(&Mailbox) + Send>,
    ) -> io::Result<()> {
        let mailbox = Arc::clone(&self.mailbox);
        let thread = thread::Builder::new().stack_size(192 * 1024).spawn(move || work(&mailbox))?;
        if supervises {
            self.supervisors.push(thread);
        }
        Ok(())
    }

    /// Whether a program is still being run.
    pub fn busy(&mut self) -> bool {
        self.supervisors.retain(|thread| !thread.is_finished());
        !self.supervisors.is_empty()
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        while (&self.wake).read(&mut [0; 64]).is_ok_and(|read| read > 0) {}
        self.busy();
        std::mem::take(&mut self.mailbox.events.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
