//! The commands that need no network.

use std::net::IpAddr;

use super::Service;
use crate::config::registry::Registration;
use crate::config::{Access, registry};
use crate::control::{Dialect, Op, Request, Response};
use crate::engine::Instant;
use crate::error::{Error, Result, excerpt, exit};
use crate::hooks::schedule::Reason;
use crate::state::shape::Shape;
use crate::state::{Kind, TypeId};
use crate::{config, paths, store, upstream};

impl Service {
    /// Carries out a request. [`Service::follow_up`] follows it up.
    pub fn answer(&mut self, request: Request, now: Instant) -> Response {
        self.catch_up(now);
        let hint = self.kind_warning(&request);
        let result = match request.op {
            Op::Get | Op::Dump => self.get(&request, now),
            Op::Insert | Op::Remove | Op::Import | Op::Compact => {
                return self.write(request, now).warn(hint);
            }
            Op::Reqsync => {
                return self.reqsync(&request, now).unwrap_or_else(Response::from);
            }
            // Refreshing has expired what is due. Cron names every type, so this is no use by Lua.
            Op::Bleach => request.id().map(|_| String::new()),
            Op::Register => self.register(&request, now),
            Op::RunHooks => {
                self.owe_all_hooks_for(Reason::Publish);
                Ok(String::new())
            }
            Op::Export => self.export(&request.arguments),
            Op::Status if request.has("conflicts") => request.named().map(|name| {
                let rows = self.conflicts(name, request.flag("of"));
                if request.json { rows.json() } else { rows.plain("No conflicts.") }
            }),
            Op::Status if request.has("admin") => {
                let rows = self.policy(now);
                let none = "This node has no list admin_key, and protects nothing.";
                Ok(if request.json { rows.json() } else { rows.plain(none) })
            }
            Op::Status => return self.status(request.json, now),
            Op::Metrics => Ok(self.metrics(now)),
            Op::Report => Ok(self.report(now)),
            Op::Peers if self.serving => {
                let peers = self.peers(now);
                Ok(if request.json { peers.json() } else { peers.plain("No peers.") })
            }
            Op::History if self.serving => self.resolve(&request).map(|id| {
                let history =
                    self.history.show(&id, request.arguments.first().map(String::as_str), now);
                if request.json {
                    history.json()
                } else {
                    history.plain("Nothing was replaced lately.")
                }
            }),
            _ => Err(super::needs_daemon()),
        };
        let partial = "only a part of the type fits the state limit: see 'shared-state status'";
        let partial = request.id().is_ok_and(|id| self.is_partial(&id)).then(|| partial.into());
        Response::from(result).warn(hint.or(partial))
    }

    /// A warning for a command that names a type which exists only in the other kind.
    pub fn kind_warning(&self, request: &Request) -> Option<String> {
        let (other, advice) = match request.dialect {
            _ if matches!(request.op, Op::Register | Op::Bleach) => return None,
            Dialect::Lua => (Kind::Multiwriter, "use 'shared-state multiwriter'"),
            Dialect::Multiwriter => (Kind::Expiring, "leave out 'multiwriter'"),
            Dialect::Async => return None,
        };
        let state = &self.node.state;
        let other = TypeId::new(other, &request.name).ok().filter(|other| state.holds(other))?;
        let absent = !state.holds(&request.id().ok()?);
        absent.then(|| format!("to reach the {other}, {advice}"))
    }

    fn get(&mut self, request: &Request, now: Instant) -> Result<String> {
        let id = self.resolve(request)?;
        let shape = match request.op {
            Op::Dump => Shape::Dump,
            _ if request.values || request.dialect == Dialect::Async => Shape::Values,
            _ if request.versions => Shape::Versioned,
            _ => Shape::Lua,
        };
        let Some(key) = request.arguments.first() else {
            let render = if request.json { Shape::render_live } else { Shape::render };
            return Ok(render(shape, self.node.state.table(&id), now.millis()));
        };
        let slot = self.node.state.slot(&id, key).filter(|slot| !slot.is_hidden());
        let slot = slot.filter(|slot| slot.entry.content.value().is_some());
        let absent = || Error::new(exit::FAILURE, format!("{id} has no key {}", excerpt(key)));
        slot.and_then(|slot| shape.entry(key, slot, now.millis())).ok_or_else(absent)
    }

    fn reqsync(&mut self, request: &Request, now: Instant) -> Result<Response> {
        let id = request.id()?.for_users()?;
        let (mut warning, mut stale) = (None, Vec::new());
        let address =
            request.arguments.first().and_then(|it| it.split('%').next()?.parse::<IpAddr>().ok());
        let peer = address.map(|address| address.to_canonical());
        match self.config.options.upstream {
            Access::Off => {
                return Err(Error::new(
                    exit::FORBIDDEN,
                    "upstream peers are turned off here: see option upstream_peers",
                ));
            }
            Access::Read => {}
            Access::Write => {
                let from = (peer, &mut self.neighbours.holdings);
                let mut report = upstream::lua::merge(
                    &mut self.node.state,
                    &id,
                    &request.body,
                    from,
                    now.millis(),
                )?;
                stale = std::mem::take(&mut report.stale);
                warning = self.note_skipped(&id, "a Lua peer", report, now);
            }
        }
        // Only types that exist are marked, or anyone could fill the folder of marks.
        if self.node.state.holds(&id) {
            self.resolve(request)?;
        }
        self.neighbours.holdings.note_answer(peer, &self.node.state, &id);
        let state = upstream::lua::offer(&self.node.state, &id, &stale, now.millis());
        Ok(Response::from(Ok(state)).warn(warning))
    }

    fn register(&mut self, request: &Request, now: Instant) -> Result<String> {
        let argument = |index: usize| request.arguments.get(index).map_or("", String::as_str);
        let new = Registration::new(&request.name, argument(0), argument(1), argument(2))?;
        // As upstream does, a file that cannot be read is begun again.
        let mut registrations = self.machine.registry().unwrap_or_default();
        registry::add(&mut registrations, new.clone());
        let (limit, text) = (self.node.state.limits.types, registry::render(&registrations));
        if registrations.len() > limit || text.len() > config::MAX_FILE {
            return Err(Error::input(format!(
                "that passes the limit of {limit} types, or of 256 KiB for all"
            )));
        }
        let path = self.root.join(paths::REGISTRY);
        store::replace(&mut *self.node.store.fs, &path, text.as_bytes(), false)
            .map_err(|error| Error::io(&format!("cannot write {}", path.display()), &error))?;
        self.catch_up(now);
        Ok(String::new())
    }
}
