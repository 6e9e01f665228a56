//! A node inside your own program.
//!
//! It is the whole daemon, on a thread: it reads the config and keeps its files below a root, finds
//! its peers, runs hooks, and answers the `shared-state` commands that are given the same root. It
//! logs to standard error, and leaves signals alone.
//!
//! ```
//! use shared_state::embed::{Embedded, Kind};
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let root = tempfile::tempdir()?;
//! # let [_, a, b, c] = std::process::id().to_be_bytes();
//! # let options = format!("option address '127.{a}.{b}.{c}'\noption port '11999'");
//! # std::fs::create_dir_all(root.path().join("etc/config"))?;
//! # let config = format!("config shared-state 'options'\n{options}\n");
//! # std::fs::write(root.path().join("etc/config/shared-state"), config)?;
//!
//! let node = Embedded::start(&root)?;
//! let notes = node.map(Kind::Multiwriter, "notes")?;
//! let mut updates = notes.watch()?;
//!
//! notes.set("meeting", r#"{"day": "Saturday"}"#)?;
//! assert_eq!(notes.get("meeting")?.as_deref(), Some(r#"{"day":"Saturday"}"#));
//! assert_eq!(updates.next().map(|update| update.key).as_deref(), Some("meeting"));
//!
//! notes.remove("meeting")?;
//! assert!(notes.entries()?.is_empty());
//! node.stop()?;
//! # Ok(())
//! # }
//! ```

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;
use std::thread::JoinHandle;

use crate::codec::json;
use crate::codec::json::{Members, Object};
use crate::control::{
    Client, Command, Dialect, Edit, Insert, Query, Remove, Request, Scope, Target,
};
use crate::daemon::{Mailbox, Workers};
pub use crate::entry::Kind;
use crate::entry::TypeId;
pub use crate::error::{Failure as Error, exit};
use crate::paths::Root;
use crate::state::Shape;
use crate::{daemon, error};

/// A result with an [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// A running node. Dropping it stops it.
pub struct Embedded {
    root: Root,
    mailbox: Arc<Mailbox>,
    thread: Option<JoinHandle<error::Result<()>>>,
}

/// One type of a node. Values are JSON text. Any number of threads can use it at once.
pub struct Map {
    root: Root,
    dialect: Dialect,
    name: String,
}

/// A change that a [`Map`] shows, wherever it was made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Update {
    /// The key.
    pub key: String,
    /// Its value, or none if it was removed or has expired.
    pub value: Option<String>,
}

fn stopped() -> Error {
    Error { code: exit::REFUSED, message: "the node has stopped".into() }
}

impl Embedded {
    /// Starts the node below `root`, which is `/` on a router, and returns once it answers.
    pub fn start(root: impl AsRef<Path>) -> Result<Self> {
        let failed = |error| error::Error::io("cannot start", &error);
        let (root, workers) =
            (Root(std::path::absolute(root).map_err(failed)?), Workers::new(false)?);
        let (mailbox, own_root) = (Arc::clone(&workers.mailbox), root.clone());
        let (ready, started) = mpsc::channel();
        let serve = move || {
            daemon::serve(&own_root, workers, &mut || {
                // Nobody listens if `start` has been given up.
                let _ = ready.send(());
            })?
        };
        let thread = Some(thread::Builder::new().spawn(serve).map_err(failed)?);
        let node = Self { root, mailbox, thread };
        match started.recv() {
            Ok(()) => Ok(node),
            Err(_) => Err(node.stop().err().unwrap_or_else(stopped)),
        }
    }

    /// The type of that kind and name, whether or not it has entries yet.
    pub fn map(&self, kind: Kind, name: &str) -> Result<Map> {
        TypeId::new(kind, name)?;
        Ok(Map { root: self.root.clone(), dialect: Dialect::of(kind), name: name.into() })
    }

    /// Saves everything, and stops. It fails if what peers had brought could not be saved.
    pub fn stop(mut self) -> Result<()> {
        self.join()
    }

    fn join(&mut self) -> Result<()> {
        self.mailbox.stop();
        let Some(thread) = self.thread.take() else { return Ok(()) };
        Ok(thread.join().map_err(|_| stopped())??)
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        // Whoever wants the error calls `stop`.
        let _ = self.join();
    }
}

impl Map {
    fn target(&self) -> Result<Target> {
        Ok(Target::new(self.dialect, &self.name)?)
    }

    fn call(&self, request: Request) -> Result<(Client, Vec<u8>)> {
        let mut client = Client::connect(&self.root)?.ok_or_else(stopped)?;
        let output = client.ask(&request)?.into_result()?;
        Ok((client, output))
    }

    fn get_values(&self, key: Option<&str>) -> Result<Request> {
        Ok(Query::Get { of: self.target()?, key: key.map(String::from), shape: Shape::Values }
            .into())
    }

    /// Writes a key. In a multiwriter type it is on flash when this succeeds. In an expiring one it
    /// lives for the type's registered lifetime, or else for an hour.
    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        let insert =
            Insert { rewrites: true, takes_any_value: true, ..Insert::new(self.target()?) };
        let object = Object::default().raw(key, &json::check(value)?).end();
        self.call(Request::edit(Edit::Insert(insert), object)).map(drop)
    }

    /// Removes a key, if the node has it.
    pub fn remove(&self, key: &str) -> Result<()> {
        self.call(Request::edit(
            Edit::Remove(Remove::new(self.target()?)),
            json::strings(&[key.into()]),
        ))
        .map(drop)
    }

    /// Every key with its value, in the order of the keys.
    pub fn entries(&self) -> Result<Vec<(String, String)>> {
        let (_, output) = self.call(self.get_values(None)?)?;
        let members = Members::parse(json::decode(&output)?)?.0;
        Ok(members.into_iter().map(|(key, value)| (key, value.into())).collect())
    }

    /// One key's value.
    pub fn get(&self, key: &str) -> Result<Option<String>> {
        let mut client = Client::connect(&self.root)?.ok_or_else(stopped)?;
        match client.ask(&self.get_values(Some(key))?)?.into_result() {
            Ok(output) => Ok(Some(json::decode(&output)?.trim_ascii_end().into())),
            Err(error) if error.code == exit::FAILURE => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// The changes from now on. Each is waited for. They end when the node stops, or when megabytes
    /// of them have not been read.
    pub fn watch(&self) -> Result<impl Iterator<Item = Update> + Send + use<>> {
        let (client, _) = self
            .call(Command::Watch { scope: Scope::Type(self.target()?), snapshot: false }.into())?;
        Ok(BufReader::new(client.0).lines().map_while(|line| {
            let line = line.ok()?;
            let fields = Members::parse(&line).ok()?;
            let value = fields.get("value").map(String::from);
            Some(Update { key: fields.string("key").ok()?, value })
        }))
    }
}
