//! The driver of a real node: it owns the sockets, the threads and the clock, and decides nothing.
//! One thread passes what they bring to the engine, and carries out what comes back.

mod driver;
mod interfaces;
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
use crate::control::{Request, Response};
use crate::engine::Engine;
use crate::error::{Error, Result, exit};
use crate::paths::Root;
use crate::presence::Presence;
use crate::service::{LOCK, Service};
use crate::time::Duration;
use crate::{control, linux, paths, system};

/// The name of the lock that tells another daemon from a command.
const SOLE: &str = "daemon";
/// How often a lock is tried. It cannot be waited for beside a signal.
const LOCK_RETRY: Duration = Duration::from_millis(20);

/// Runs the daemon until SIGTERM or SIGINT.
pub fn run(root: &Root) -> Result<()> {
    system::close_inherited();
    // What could not be saved came from peers, and has been logged.
    serve(root, Workers::new(true)?, &mut || ()).map(drop)
}

/// Runs the daemon until `workers` are told to stop. It calls `ready` once it answers. The
/// outer error is that of the start, and the inner that of the last saving.
pub fn serve(root: &Root, mut workers: Workers, ready: &mut dyn FnMut()) -> Result<Result<()>> {
    let config = Config::load(root)?;
    let ports = Ports::open(SocketAddr::new(config.options.address, config.options.port))?;
    let Some((_sole, lock)) = take_locks(root, &mut workers)? else { return Ok(Ok(())) };
    let service = linux::open(root, config, Some(lock), system::now())?;
    let _presence = Presence::show(root);
    // Plug-ins expect it, and a failure shows at the first write there.
    let _ = std::fs::create_dir_all(root.join(paths::LUA_DATA));
    let (control, address) = (sockets::control(root)?, ports.address);
    let engine = Engine::serve(service, address, system::now());
    let mut driver = Driver::start(engine, ports, control, workers);
    system::log(&format!("Listening on TCP port: {}", address.port()));
    ready();
    driver.run();
    let saved = driver.engine.close(system::now());
    system::log("stopped");
    Ok(saved)
}

/// Takes the daemon's own lock, and then the store's. Returns none if it is told to stop first.
fn take_locks(root: &Root, workers: &mut Workers) -> Result<Option<(File, File)>> {
    let (start, mut sole, mut said) = (std::time::Instant::now(), None, false);
    while !workers.stopping() {
        workers.take_signals();
        if sole.is_none() {
            sole = system::try_lock(root, SOLE)?;
        }
        if sole.is_some()
            && let Some(store) = system::try_lock(root, LOCK)?
        {
            return Ok(sole.zip(Some(store)));
        }
        if start.elapsed() > control::PATIENCE {
            if sole.is_none() {
                let text = "another process has the store open: stop it";
                return Err(Error::new(exit::LOCKED, text));
            }
            // Commands end, however slow the flash. procd gives up on a daemon that keeps exiting.
            if !std::mem::replace(&mut said, true) {
                system::log("waiting for another process that has the store open");
            }
        }
        system::sleep(LOCK_RETRY);
    }
    Ok(None)
}

/// Carries out a request that needs the network while no daemon runs. Meanwhile it answers other
/// commands, which a slow peer would otherwise keep from the store.
pub fn run_once(service: Service, request: Request) -> (Service, Result<Response>) {
    let address = SocketAddr::new(service.config.options.address, 0);
    let open =
        || Ok((Workers::new(false)?, Ports::open(address)?, sockets::control(&service.root)?));
    let opened: Result<_> = open();
    match opened {
        Ok((workers, ports, control)) => {
            let engine = Engine::visit(service, address, system::now());
            let mut driver = Driver::start(engine, ports, control, workers);
            driver.command(request);
            driver.run();
            (driver.engine.into_service(), Ok(driver.response))
        }
        Err(error) => (service, Err(error)),
    }
}
