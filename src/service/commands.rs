//! The commands that need no network.

use super::Service;
use crate::config::registry::{self, Registration};
use crate::config::{self, Access};
use crate::control::{Dialect, Op, Reply, Request};
use crate::error::{Error, Result, excerpt, exit};
use crate::hooks::schedule::Reason;
use crate::state::shape::Shape;
use crate::state::{Kind, Millis, Standing, TypeId};
use crate::store::{self, Disk};
use crate::{paths, upstream};

/// Adds a warning to whatever a reply has to say.
pub(crate) fn with_hint(mut reply: Reply, hint: Option<Error>) -> Reply {
    match (&mut reply.error, hint) {
        (Some(error), Some(hint)) => error.message += &format!("; {}", hint.message),
        (warning @ None, hint) => *warning = hint,
        _ => {}
    }
    reply
}

impl Service {
    /// Carries out a request. [`Service::settle`] follows it up.
    pub fn execute(&mut self, request: Request, now: Millis) -> Reply {
        self.refresh(now);
        let hint = self.other_kind(&request);
        let result = match request.op {
            Op::Get | Op::Dump => self.get(&request, now),
            Op::Insert | Op::Remove | Op::Import | Op::Compact => {
                return with_hint(self.write(request, now), hint);
            }
            Op::Reqsync => {
                return self.reqsync(&request, now).unwrap_or_else(|error| Err(error).into());
            }
            // Refreshing has expired what is due. Cron names every type, so this is no use by Lua.
            Op::Bleach => request.id().map(|_| String::new()),
            Op::Register => self.register(&request, now),
            Op::RunHooks => {
                self.owe_all_hooks_for(Reason::Publish);
                Ok(String::new())
            }
            Op::Export => self.export(&request.arguments),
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
            _ => Err(Error::new(
                exit::REFUSED,
                "that needs the daemon: start it with 'shared-state daemon'",
            )),
        };
        let is_partial = |id| self.node.store.durable.partial().any(|partial| *partial == id);
        let partial = "only a part of the type fits the state limit: see 'shared-state status'";
        let partial = request.id().is_ok_and(is_partial).then(|| Error::new(0, partial));
        with_hint(result.into(), hint.or(partial))
    }

    /// A warning for a command that names a type which exists only in the other kind.
    pub fn other_kind(&self, request: &Request) -> Option<Error> {
        let (other, advice) = match request.dialect {
            _ if matches!(request.op, Op::Register | Op::Bleach) => return None,
            Dialect::Lua => (Kind::Multiwriter, "use 'shared-state multiwriter'"),
            Dialect::Multiwriter => (Kind::Expiring, "leave out 'multiwriter'"),
            Dialect::Async => return None,
        };
        let state = &self.node.state;
        let other = state.table(&TypeId::new(other, &request.name).ok()?)?.id();
        let absent = state.table(&request.id().ok()?).is_none();
        absent.then(|| Error::new(0, format!("to reach the {other}, {advice}")))
    }

    fn get(&mut self, request: &Request, now: Millis) -> Result<String> {
        let id = self.resolve(request)?;
        let shape = match request.op {
            Op::Dump => Shape::Dump,
            _ if request.values || request.dialect == Dialect::Async => Shape::Values,
            _ => Shape::Lua,
        };
        let Some(key) = request.arguments.first() else {
            let render = if request.json { Shape::render_live } else { Shape::render };
            return Ok(render(shape, self.node.state.table(&id), now));
        };
        let slot = self.node.state.slot(&id, key).filter(|slot| slot.standing != Standing::Hidden);
        let slot = slot.filter(|slot| slot.entry.content.value().is_some());
        let absent = || Error::new(exit::FAILURE, format!("{id} has no key {}", excerpt(key)));
        slot.and_then(|slot| shape.entry(key, slot, now)).ok_or_else(absent)
    }

    fn reqsync(&mut self, request: &Request, now: Millis) -> Result<Reply> {
        let id = request.id()?;
        let (mut warning, mut stale) = (None, Vec::new());
        match self.config.options.upstream {
            Access::Off => {
                return Err(Error::new(
                    exit::FORBIDDEN,
                    "upstream peers are turned off here: see option upstream_peers",
                ));
            }
            Access::Read => {}
            Access::Write => {
                let mut tally =
                    upstream::lua::merge(&mut self.node.state, &id, &request.body, now)?;
                stale = std::mem::take(&mut tally.stale);
                warning = self.count(&id, "a Lua peer", tally, now);
            }
        }
        // Only types that exist are marked, or anyone could fill the folder of marks.
        if self.node.state.table(&id).is_some() {
            self.resolve(request)?;
        }
        let state = upstream::lua::offer(&self.node.state, &id, &stale, now);
        Ok(Reply { error: warning.map(|text| Error::new(0, text)), ..Ok(state).into() })
    }

    fn register(&mut self, request: &Request, now: Millis) -> Result<String> {
        let argument = |index: usize| request.arguments.get(index).map_or("", String::as_str);
        let new = Registration::new(&request.name, argument(0), argument(1), argument(2))?;
        // As upstream does, a file that cannot be read is begun again.
        let mut registrations = config::load_registry(&self.root).unwrap_or_default();
        registry::add(&mut registrations, new.clone());
        let (limit, text) = (self.node.state.limits.types, registry::render(&registrations));
        if registrations.len() > limit || text.len() > config::MAX_FILE {
            return Err(Error::input(format!(
                "that passes the limit of {limit} types, or of 256 KiB for all"
            )));
        }
        let path = self.root.join(paths::REGISTRY);
        store::replace(&mut Disk, &path, text.as_bytes(), false)
            .map_err(|error| Error::io(&format!("cannot write {}", path.display()), &error))?;
        self.refresh(now);
        Ok(String::new())
    }
}
