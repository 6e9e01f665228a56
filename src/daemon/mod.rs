//! The driver of a real node: it owns the sockets, the threads and the clock, and decides nothing.
//! One thread passes what they bring to the engine, and carries out what comes back.

mod driver;

mod jobs;
mod sockets;
mod stream;
mod workers;

use std::fs::File;
use std::net::SocketAddr;

use driver::Driver;
use sockets::Ports;
pub use workers::{Mailbox, Workers};

use crate::config::Config;
use crate::control::{Request, Response, client};
use crate::engine::Engine;
use crate::error::{Error, Result, exit};
use crate::node::Node;
use crate::os::config_files::load_config;
use crate::os::disk::Disk;
use crate::os::machine::Linux;
use crate::os::presence::Presence;
use crate::os::{clock, disk, locks, system};
use crate::paths;
use crate::paths::Root;
use crate::time::{Duration, Instant};

/// The name of the lock that tells another daemon from a command.
const SOLE: &str = "daemon";
/// How often a lock is tried. It cannot be waited for beside a signal.
const LOCK_RETRY: Duration = Duration::from_millis(20);

/// Opens the node below `root` on this machine. Only a reader may come without the store's lock.
pub fn open(root: &Root, config: Config, lock: Option<File>, now: Instant) -> Result<Node> {
    disk::make_private(root);
    let machine = Box::new(Linux::new(root, lock));
    Node::open(
        machine,
        Box::new(Disk),
        root,
        config,
        system::boot_id(),
        &mut system::random()?,
        now,
    )
}

/// Runs the daemon until SIGTERM or SIGINT.
pub fn run(root: &Root) -> Result<()> {
    system::close_inherited();
    // What could not be saved came from peers, and has been logged.
    serve(root, Workers::new(true)?, &mut || ()).map(drop)
}

/// Runs the daemon until `workers` are told to stop. It calls `ready` once it answers. The
/// outer error is that of the start, and the inner that of the last saving.
pub fn serve(root: &Root, mut workers: Workers, ready: &mut dyn FnMut()) -> Result<Result<()>> {
    let config = load_config(root)?;
    let ports = Ports::open(SocketAddr::new(config.options.address, config.options.port))?;
    let Some((_sole, lock)) = take_locks(root, &mut workers)? else { return Ok(Ok(())) };
    let node = open(root, config, Some(lock), clock::now())?;
    let _presence = Presence::show(root);
    // Plug-ins expect it, and a failure shows at the first write there.
    let _ = std::fs::create_dir_all(root.join(paths::LUA_DATA));
    disk::make_private(root);
    let (control, address) = (sockets::control(root)?, ports.address);
    let engine = Engine::serve(node, address, clock::now());
    let mut driver = Driver::start(engine, ports, control, workers);
    system::log(&format!("Listening on TCP port: {}", address.port()));
    ready();
    driver.run();
    let saved = driver.engine.close(clock::now());
    system::log("stopped");
    Ok(saved)
}

/// Takes the daemon's own lock, and then the store's. Returns none if it is told to stop first.
fn take_locks(root: &Root, workers: &mut Workers) -> Result<Option<(File, File)>> {
    let (start, mut sole, mut said) = (std::time::Instant::now(), None, false);
    while !workers.stopping() {
        if sole.is_none() {
            sole = locks::try_lock(root, SOLE)?;
        }
        if sole.is_some()
            && let Some(store) = locks::try_lock(root, locks::STORE)?
        {
            return Ok(sole.zip(Some(store)));
        }
        if start.elapsed() > client::PATIENCE {
            if sole.is_none() {
                let text = "another process has the store open: stop it";
                return Err(Error::new(exit::LOCKED, text));
            }
            // Commands end, however slow the flash. procd gives up on a daemon that keeps exiting.
            if !std::mem::replace(&mut said, true) {
                system::log("waiting for another process that has the store open");
            }
        }
        clock::sleep(LOCK_RETRY);
    }
    Ok(None)
}

/// Carries out a request that needs the network while no daemon runs. Meanwhile it answers other
/// commands, which a slow peer would otherwise keep from the store.
pub fn run_once(node: Node, request: Request) -> (Node, Result<Response>) {
    let address = SocketAddr::new(node.settings.options().address, 0);
    let listen =
        || Ok((Workers::new(false)?, Ports::open(address)?, sockets::control(&node.root)?));
    let opened: Result<_> = listen();
    match opened {
        Ok((workers, ports, control)) => {
            let engine = Engine::visit(node, address, clock::now());
            let mut driver = Driver::start(engine, ports, control, workers);
            driver.command(request);
            driver.run();
            (driver.engine.into_node(), Ok(driver.response))
        }
        Err(error) => (node, Err(error)),
    }
}
