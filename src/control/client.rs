//! A command's end of the control socket.

use std::fs::File;
use std::io;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use super::request::Request;
use super::response::Response;
use super::wire::{GREETING, other_release};
use crate::error::{Error, Result, exit};
use crate::paths;
use crate::paths::Root;

/// How long a command waits for the daemon to accept, as upstream waits for its lock.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// The most bytes in a socket's path.
const MAX_PATH: usize = 107;
/// The most that is read of a response's head, whose message is one line.
const MAX_HEAD: usize = 1 << 20;

/// Calls `act` with a path of the control socket. Below a long root it is reached through its
/// folder's descriptor.
pub fn at_socket<T>(root: &Root, act: &dyn Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let path = root.join(paths::RUN).join("control");
    if path.as_os_str().len() <= MAX_PATH {
        return act(&path);
    }
    let folder = File::open(root.join(paths::RUN))?;
    act(Path::new(&format!("/proc/self/fd/{}/control", folder.as_raw_fd())))
}

/// A connection that the daemon has accepted.
pub struct Client(pub UnixStream);

impl Client {
    /// Returns none if no daemon runs.
    pub fn connect(root: &Root) -> Result<Option<Self>> {
        let greeted = at_socket(root, &|path| UnixStream::connect(path)).and_then(|mut stream| {
            stream.set_read_timeout(Some(PATIENCE))?;
            let mut greeting = [0];
            stream.read_exact(&mut greeting)?;
            stream.set_read_timeout(None)?;
            Ok((stream, greeting))
        });
        match greeted {
            Ok((stream, [GREETING])) => Ok(Some(Self(stream))),
            Ok(_) => Err(other_release()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(Error::new(exit::LOCKED, "the daemon has not answered for 10 s: restart it"))
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Error::io(
                "only the node's owner may use it: run as root, or use --root",
                &error,
            )),
            Err(_) => Ok(None),
        }
    }

    /// Sends a request and reads the response. The lines of `watch` follow on the stream.
    pub fn ask(&mut self, request: &Request) -> Result<Response> {
        let lost = |_| Error::new(exit::FAILURE, "the daemon stopped before it answered");
        // The daemon answers a request that is too long without reading all of it.
        let _ = self.0.write_all(&request.head()).and_then(|()| self.0.write_all(&request.input));
        let mut length = [0; 4];
        self.0.read_exact(&mut length).map_err(lost)?;
        let mut head = vec![0; (u32::from_be_bytes(length) as usize).min(MAX_HEAD)];
        self.0.read_exact(&mut head).map_err(lost)?;
        let mut response = Response::after(&head)?;
        self.0.read_exact(&mut response.output).map_err(lost)?;
        Ok(response)
    }
}
