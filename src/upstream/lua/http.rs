//! The client of the Lua program's protocol: POST a whole state, and get the merged one back.

use std::io;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};

use crate::codec::address;
use crate::codec::input::{read_limited, too_long};
use crate::error::{Error, Result, excerpt, exit};
use crate::os::interfaces::Kernel;
use crate::os::route;
use crate::os::route::Addresses;
use crate::sync::SEGMENT;

/// How long a peer has to accept, and to begin its answer once it has the request.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a body may take, in either direction.
const TRANSFER: Duration = Duration::from_secs(30);
/// The bytes of each direction's buffer.
const BUFFER: usize = 16 * 1024;

/// Gives ureq an address that was worked out before. Its own resolver takes no interface names.
#[derive(Debug)]
struct Fixed(SocketAddr);

impl Resolver for Fixed {
    fn resolve(
        &self,
        _: &Uri,
        _: &Config,
        _: NextTimeout,
    ) -> std::result::Result<ResolvedSocketAddrs, ureq::Error> {
        let mut addresses = self.empty();
        addresses.push(self.0);
        Ok(addresses)
    }
}

/// ureq's own connector cannot choose the source address or the size of packets.
impl Connector for Fixed {
    type Out = Stream;

    fn connect(
        &self,
        _: &ConnectionDetails,
        _: Option<()>,
    ) -> std::result::Result<Option<Stream>, ureq::Error> {
        let socket = Socket::new(Domain::for_address(self.0), Type::STREAM, None)?;
        route::limit_segments(&socket, SEGMENT);
        socket.set_tcp_nodelay(true)?;
        Addresses::find().bind(&socket, self.0)?;
        socket.connect_timeout(&self.0.into(), PATIENCE).map_err(timed)?;
        Ok(Some(Stream(socket.into(), LazyBuffers::new(BUFFER, BUFFER), false)))
    }
}

/// A connection, its buffers, and whether the request line has been sent.
#[derive(Debug)]
struct Stream(TcpStream, LazyBuffers, bool);

fn timed(error: io::Error) -> ureq::Error {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
            ureq::Error::Timeout(ureq::Timeout::Global)
        }
        _ => error.into(),
    }
}

/// The time that is left. Zero is a timeout error, since a socket cannot be given a timeout of 0.
fn left(timeout: NextTimeout) -> std::result::Result<Option<Duration>, ureq::Error> {
    let left = (*timeout.after).min(TRANSFER);
    if left.is_zero() { Err(ureq::Error::Timeout(timeout.reason)) } else { Ok(Some(left)) }
}

impl Transport for Stream {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.1
    }

    fn transmit_output(
        &mut self,
        amount: usize,
        timeout: NextTimeout,
    ) -> std::result::Result<(), ureq::Error> {
        self.0.set_write_timeout(left(timeout)?)?;
        let mut output = &self.1.output()[..amount];
        // ureq prints the version with `Debug`, which prints nothing in the packages' builds.
        if !std::mem::replace(&mut self.2, true)
            && let Some(end) = output.iter().position(|byte| *byte == b'\r')
            && output[..end].ends_with(b" ")
        {
            self.0.write_all(&output[..end]).map_err(timed)?;
            self.0.write_all(b"HTTP/1.1").map_err(timed)?;
            output = &output[end..];
        }
        self.0.write_all(output).map_err(timed)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> std::result::Result<bool, ureq::Error> {
        self.0.set_read_timeout(left(timeout)?)?;
        let amount = loop {
            match self.0.read(self.1.input_append_buf()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => break read.map_err(timed)?,
            }
        };
        self.1.input_appended(amount);
        Ok(amount > 0)
    }

    /// No connection is used twice.
    fn is_open(&mut self) -> bool {
        false
    }
}

/// The address that a URL leads to, and the URL without its `%interface`, which a `Host` header must not
/// have.
fn locate(url: &str) -> Result<(SocketAddr, String)> {
    let bad = |cause| Error::new(exit::BAD_ADDRESS, format!("bad URL {}: {cause}", excerpt(url)));
    let rest = url.strip_prefix("http://").ok_or_else(|| bad("only http:// is spoken"))?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    match address::parse(&Kernel, authority, 80) {
        Ok(address) => {
            Ok((address, format!("http://{}{path}", SocketAddr::new(address.ip(), address.port()))))
        }
        Err(error) if authority.starts_with('[') => Err(error),
        Err(_) => {
            let port = if authority.contains(':') { "" } else { ":80" };
            let found =
                format!("{authority}{port}").to_socket_addrs().ok().and_then(|mut a| a.next());
            Ok((found.ok_or_else(|| bad("its host is unknown"))?, url.into()))
        }
    }
}

fn failure(error: ureq::Error) -> Error {
    match error {
        ureq::Error::Io(cause) => Error::network(&cause),
        ureq::Error::Timeout(_) => Error::timed_out(),
        ureq::Error::Http(_) | ureq::Error::BadUri(_) => {
            Error::new(exit::BAD_ADDRESS, "that is not a valid URL")
        }
        _ => Error::protocol("its answer is not HTTP"),
    }
}

/// Sends `state` and returns the answer, of at most `limit` bytes. It blocks.
pub fn exchange(url: &str, state: Vec<u8>, limit: usize) -> Result<Vec<u8>> {
    let (address, url) = locate(url)?;
    let gzip = is_gzip(url.split_once('?').unwrap_or_default().1);
    let config = Config::builder()
        .proxy(None)
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_send_request(Some(PATIENCE))
        .timeout_send_body(Some(TRANSFER))
        .timeout_recv_response(Some(PATIENCE))
        .timeout_recv_body(Some(TRANSFER))
        .build();
    let agent = ureq::Agent::with_parts(config, Fixed(address), Fixed(address));
    let body = if gzip { compress(&state) } else { state };
    let response = agent.post(&url).header("Connection", "close").send(body).map_err(failure)?;
    let status = response.status().as_u16();
    if status != 200 {
        return Err(Error::protocol(match status {
            300..400 => {
                "it redirects, as uhttpd does to HTTPS: turn off redirect_https there".into()
            }
            404 => "it has no shared-state CGI (HTTP 404)".into(),
            _ => format!("it answered HTTP {status}"),
        }));
    }
    let body = response.into_body();
    if body.content_length().is_some_and(|length| length > limit as u64) {
        return Err(too_long(limit));
    }
    let answer = read_body(&mut body.into_reader(), gzip, limit)?;
    if answer.trim_ascii().is_empty() {
        return Err(Error::protocol("its answer is empty, which is how Lua reports an error"));
    }
    Ok(answer)
}

/// Whether a query string asks for compressed bodies.
pub fn is_gzip(query: &str) -> bool {
    query.contains("gzip")
}

/// Reads a body that may have at most `limit` bytes, before and after unpacking.
pub fn read_body(input: &mut dyn Read, gzip: bool, limit: usize) -> Result<Vec<u8>> {
    let body = read_limited(input, limit)
        .map_err(|error| Error::protocol(format!("cannot read the body: {error}")))?
        .ok_or_else(|| too_long(limit))?;
    if gzip { super::gzip::unpack(&body, limit) } else { Ok(body) }
}

/// A body in gzip's format.
pub fn compress(body: &[u8]) -> Vec<u8> {
    super::gzip::pack(body)
}
