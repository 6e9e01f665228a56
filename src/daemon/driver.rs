//! The event loop, which never waits for any one socket.

use std::collections::VecDeque;
use std::io;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::Socket;

use super::sockets::Ports;
use super::stream::{Stream, would_block};
use super::workers::Workers;
use super::{jobs, sockets};
use crate::codec::address;
use crate::control::{Request, Response};
use crate::engine::{Action, Engine, Finished, GRACE, Id, Input, Job};
use crate::error::Error;
use crate::os::clock;
use crate::paths;
use crate::sync::MAX_DATAGRAM;

/// The descriptors that are watched beside the connections.
const SOURCES: usize = 5;
/// What one socket may bring in one turn, so that a flood leaves time for the others.
const DATAGRAMS: usize = 64;
const PIECES: usize = 4;
const PIECE: usize = 16 * 1024;

pub struct Driver {
    pub engine: Engine,
    /// To the driver's own command.
    pub response: Response,
    ports: Ports,
    /// Absent once it is stopping.
    control: Option<Socket>,
    link_changes: Option<OwnedFd>,
    streams: Vec<Stream>,
    workers: Workers,
    /// What has come of actions, and the engine has yet to hear.
    inputs: VecDeque<Input<'static>>,
}

impl Driver {
    pub fn start(engine: Engine, ports: Ports, control: Socket, workers: Workers) -> Self {
        let mut driver = Self {
            engine,
            response: Response::default(),
            ports,
            control: Some(control),
            // Without it, the regular look at the interfaces has to do.
            link_changes: sockets::link_changes().ok(),
            streams: Vec::new(),
            workers,
            inputs: VecDeque::new(),
        };
        driver.feed(Input::Tick);
        driver
    }

    /// Gives the engine a command, and stops it once that is answered.
    pub fn command(&mut self, request: Request) {
        let id = self.engine.fresh_id();
        self.feed(Input::Command(id, request));
    }

    /// Runs until the engine has stopped, and the programs that it started have ended.
    pub fn run(&mut self) {
        let mut deadline = None;
        loop {
            if self.workers.stopping() && self.control.take().is_some() {
                let _ =
                    std::fs::remove_file(self.engine.node().root.join(paths::RUN).join("control"));
                self.ports.listener = None;
                deadline = Some(clock::now() + GRACE);
                self.feed(Input::Stop);
            }
            if self.engine.next_deadline() <= clock::now() {
                self.feed(Input::Tick);
            }
            if let Some(deadline) = deadline.filter(|_| self.engine.has_stopped()) {
                return self.workers.join(deadline);
            }
            self.wait();
        }
    }

    /// Gives the engine an input, and then whatever comes of its actions at once.
    fn feed(&mut self, input: Input<'_>) {
        let mut next = Some(input);
        while let Some(input) = next {
            for action in self.engine.handle(input, clock::now()) {
                self.perform(action);
            }
            for index in (0..self.streams.len()).rev() {
                if !self.streams[index].blocked {
                    self.write(index);
                }
            }
            next = self.inputs.pop_front();
        }
    }

    fn position(&self, id: Id) -> Option<usize> {
        self.streams.iter().position(|stream| stream.id == id)
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Datagram(to, bytes) => self.ports.send(&bytes, to),
            Action::Dial(id, to, segment) => match self.ports.connect(to, segment) {
                Ok(socket) => self.streams.push(Stream::new(id, socket, Some(to.ip()))),
                Err(error) => {
                    self.inputs.push_back(Input::Closed(id, Some(Error::network(&error))))
                }
            },
            Action::OpenBus(id) => match sockets::bus(&self.engine.node().root) {
                Some(socket) => self.streams.push(Stream::new(id, socket, None)),
                None => self.inputs.push_back(Input::Closed(id, None)),
            },
            Action::Send(id, bytes) => {
                if let Some(index) = self.position(id) {
                    self.streams[index].queue(bytes);
                }
            }
            Action::Close(id) => self.close(id),
            Action::Reset(id) => {
                if let Some(index) = self.position(id) {
                    self.streams[index].reset_on_close();
                }
                self.close(id);
            }
            Action::Reply(_, response) => {
                self.response = response;
                self.workers.mailbox.stop();
            }
            Action::Run(job) => self.start_job(job),
        }
    }

    fn start_job(&mut self, job: Job) {
        let root = &self.engine.node().root;
        let finished = match job {
            Job::Flash(job) => return jobs::flash(job, &mut self.workers),
            Job::Post(post) => return jobs::post(post, &mut self.workers),
            Job::Scan(search) => {
                return jobs::scan(search, self.ports.mesh.clone(), root, &mut self.workers);
            }
            Job::Vet(hosts, mesh) => return jobs::vet(hosts, mesh, &mut self.workers),
            Job::Hooks { call, last, timeout } => {
                let Some(finished) = jobs::hooks(call, last, timeout, root, &mut self.workers)
                else {
                    return;
                };
                finished
            }
            Job::Survey { wanted, discovers } => {
                self.ports.survey(&wanted, discovers, root, &self.workers.mailbox)
            }
            Job::Listen(address) => Finished::Listen(
                Ports::open(address).map(|ports| self.ports = ports).map(|()| address),
            ),
        };
        self.inputs.push_back(Input::Finished(finished));
    }

    fn close(&mut self, id: Id) {
        if let Some(Stream { peer: Some(peer), meter, .. }) =
            self.position(id).map(|index| self.streams.remove(index))
        {
            self.inputs.push_back(Input::Measured(peer, meter));
        }
    }

    /// Closes a connection that the other end has left, or that has failed.
    fn lose(&mut self, id: Id, error: Option<&io::Error>) -> Input<'static> {
        self.close(id);
        Input::Closed(id, error.map(Error::network))
    }

    fn write(&mut self, index: usize) {
        let id = self.streams[index].id;
        let input = match self.streams[index].flush() {
            Ok(0) => return,
            Ok(bytes) => Input::Written(id, bytes),
            Err(error) => self.lose(id, Some(&error)),
        };
        self.inputs.push_back(input);
    }

    /// Sleeps until there is input or the engine's deadline has come, and passes the input on.
    fn wait(&mut self) {
        let (peers, commands) = self.engine.accepts();
        let sources: [_; SOURCES] = [
            Some(self.workers.wake.as_fd()),
            Some(self.ports.beacons.as_fd()),
            self.link_changes.as_ref().map(AsFd::as_fd),
            self.control.as_ref().filter(|_| commands).map(AsFd::as_fd),
            self.ports.listener.as_ref().filter(|_| peers).map(AsFd::as_fd),
        ];
        let idle = PollFd::new(self.workers.wake.as_fd(), PollFlags::empty());
        let mut watched: Vec<PollFd<'_>> = Vec::new();
        watched.extend(
            sources.map(|fd| fd.map_or(idle.clone(), |fd| PollFd::new(fd, PollFlags::POLLIN))),
        );
        for stream in &self.streams {
            let mut flags = PollFlags::empty();
            flags.set(PollFlags::POLLIN, self.engine.reads(stream.id));
            flags.set(PollFlags::POLLOUT, stream.blocked);
            watched.push(PollFd::new(stream.socket.as_fd(), flags));
        }
        let timeout =
            (self.engine.next_deadline() - clock::now()).millis().clamp(0, i32::MAX.into());
        // If it is interrupted, nothing is ready, and the next turn waits again.
        let _ =
            poll(&mut watched, PollTimeout::try_from(timeout as i32).unwrap_or(PollTimeout::ZERO));
        let ready: Vec<PollFlags> =
            watched.iter().map(|fd| fd.revents().unwrap_or(PollFlags::empty())).collect();
        let ids: Vec<Id> = self.streams.iter().map(|stream| stream.id).collect();
        for (source, ready) in ready.into_iter().enumerate().filter(|(_, ready)| !ready.is_empty())
        {
            match source {
                0 => self.take_events(),
                1 => self.take_datagrams(),
                2 => self.take_link_changes(),
                3 | 4 => self.accept(source == 3),
                _ => self.serve(ids[source - SOURCES], ready),
            }
        }
    }

    fn take_events(&mut self) {
        for event in self.workers.take_events() {
            if let Some(input) = event.into_input() {
                self.feed(input);
            }
        }
        if self.workers.take_reload() {
            self.feed(Input::Reload);
        }
    }

    fn take_datagrams(&mut self) {
        let mut datagram = [0; MAX_DATAGRAM];
        for _ in 0..DATAGRAMS {
            let Ok((length, from)) = self.ports.beacons.recv_from(&mut datagram) else { break };
            self.feed(Input::Datagram(address::canonical(from), &datagram[..length]));
        }
    }

    fn take_link_changes(&mut self) {
        if let Some(socket) = &self.link_changes {
            while nix::unistd::read(socket, &mut [0; 64]).is_ok() {}
        }
        self.feed(Input::LinksChanged);
    }

    /// One in each turn, so that a peer gets to speak before a flood can push it out.
    fn accept(&mut self, command: bool) {
        let Some(listener) = (if command { &self.control } else { &self.ports.listener }) else {
            return;
        };
        let (socket, from) =
            match listener.accept4(nix::libc::SOCK_CLOEXEC | nix::libc::SOCK_NONBLOCK) {
                Ok((socket, from)) => (socket, from.as_socket().map(address::canonical)),
                Err(error) if would_block(&error) => return,
                Err(_) => return self.feed(Input::Exhausted),
            };
        let id = self.engine.fresh_id();
        let input = match from {
            None => Input::Called(id),
            Some(from) => {
                let local = sockets::tune(&socket).and_then(|()| socket.local_addr());
                let Some(local) = local.ok().and_then(|local| local.as_socket()) else { return };
                Input::Accepted(id, from, local.ip())
            }
        };
        self.streams.push(Stream::new(id, socket, from.map(|from| from.ip())));
        self.feed(input);
    }

    fn serve(&mut self, id: Id, ready: PollFlags) {
        if let Some(index) = self.position(id).filter(|_| ready.contains(PollFlags::POLLOUT)) {
            self.write(index);
            if let Some(input) = self.inputs.pop_front() {
                self.feed(input);
            }
        }
        let mut buffer = [0; PIECE];
        for _ in 0..if ready == PollFlags::POLLOUT { 0 } else { PIECES } {
            let Some(index) = self.position(id) else { return };
            let stream = &mut self.streams[index];
            let (input, length) = match stream.socket.read(&mut buffer) {
                Err(error) if would_block(&error) => return,
                Ok(length @ 1..) => {
                    stream.meter.received(length, clock::nanos());
                    (Input::Bytes(id, &buffer[..length]), length)
                }
                ended => (self.lose(id, ended.err().as_ref()), 0),
            };
            self.feed(input);
            if length < PIECE || !self.engine.reads(id) {
                return;
            }
        }
    }
}
