//! Giving each run of hooks that is due a thread.

use super::Daemon;
use super::workers::{Event, Mailbox};
use crate::control::{Client, Request};
use crate::error::{Error, Result, exit};
use crate::hooks::{self, Runner, Turn};
use crate::notice::Notice;
use crate::state::TypeId;

impl Daemon<'_> {
    /// A command without a daemon runs hooks itself, after it has let go of the store.
    pub(super) fn start_hooks(&mut self) {
        if !self.service.serving || self.workers.stopping() {
            return;
        }
        self.service.take_hook_calls().into_iter().for_each(|call| self.hooks.owe(call, self.now));
        while let Some((call, failed)) = self.hooks.take_due(self.now) {
            let id = &call.id;
            let turn = hooks::request(&self.service.root, &call, failed);
            match turn.and_then(|turn| turn.map(|turn| self.spawn_hooks(id, turn)).transpose()) {
                Ok(Some(())) => continue,
                Ok(None) => {}
                Err(error) => {
                    let text = format!("{id}: {}; reload the daemon to run them", error.message);
                    self.service.notify(Notice::Incident { topic: "hooks".into(), text }, self.now);
                }
            }
            self.hooks.ended(id, None, self.now);
        }
    }

    fn spawn_hooks(&mut self, id: &TypeId, turn: Turn) -> Result<()> {
        let (root, timeout) = (self.service.root.clone(), self.service.config.options.hook_timeout);
        let (kind, name) = (id.kind(), id.name().to_owned());
        let work = move |mailbox: &Mailbox| {
            let fetch = |request: &Request| {
                let gone = || Error::new(exit::FAILURE, "the daemon is stopping");
                Client::connect(&root)?.ok_or_else(gone)?.call(request)?.into_result()
            };
            let notify = |notice| mailbox.send(Event::Notice(notice));
            let runner = Runner { fetch: &fetch, notify: &notify, timeout, stop: &mailbox.stop };
            let aftermath = turn.run(&runner);
            mailbox.send(Event::HooksRan(kind, name, aftermath.failed));
            runner.follow(aftermath.jobs);
        };
        self.workers.spawn(true, Box::new(work)).map_err(|e| Error::io("cannot run hooks", &e))
    }
}
