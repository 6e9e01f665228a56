//! One command's visit to the network, with a service that is only lent.

use crate::config::Config;
use crate::control::{Reply, Request};
use crate::daemon::run_once;
use crate::engine::syncs;
use crate::error::Result;
use crate::service::Service;
use crate::store::memory::Memory;
use crate::{linux, system};

/// Carries out a request that needs the network while no daemon runs. Meanwhile it answers other
/// commands, which a slow peer would otherwise keep from the store.
pub fn visit(service: &mut Service, request: Request) -> Result<Reply> {
    syncs::check(&request, service, system::now())?;
    let empty = Box::new(Memory::default());
    let stand_in = linux::open_on(empty, &service.root, Config::default(), None, system::now())?;
    let response;
    (*service, response) = run_once(std::mem::replace(service, stand_in), request);
    response.map(Reply::of)
}
