//! The two ubus objects, as plug-ins of rpcd. `list` prints the methods, and `call METHOD` takes a JSON
//! message on standard input.

use super::caller::Caller;
use super::{blobmsg, publishers};
use crate::codec::json::{Members, Object};
use crate::codec::{address, json};
use crate::control::{
    Dialect, Edit, Format, Insert, MeshCommand, Page, PeerCommand, Query, Remove, Request,
    Response, Status, Target, View,
};
use crate::entry::{Kind, TypeId};
use crate::error::{Error, Result, exit};
use crate::os::interfaces::Kernel;
use crate::state::Shape;

/// The most addresses in `peers_ip`. Judging one can take half a second, and rpcd waits for 30.
const MAX_PEERS: usize = 32;
const LUA_METHODS: &str = concat!(
    r#"{"getFromSharedState":{"data_type":"value","from":"str"},"#,
    r#""getFromSharedStateMultiWriter":{"data_type":"value","from":"str"},"#,
    r#""insertIntoSharedStateMultiWriter":{"data_type":"value","json":"value"},"#,
    r#""remove":{"data_type":"str","keys":[]},"#,
    r#""status":{"node":"str"},"peers":{"node":"str"},"nodes":{"check":true,"prometheus":true},"#,
    r#""conflicts":{"data_type":"str"}}"#,
);
const ASYNC_METHODS: &str = concat!(
    r#"{"sync":{"data_type":"str","peers_ip":"str"},"get":{"data_type":"str","from":"str"},"#,
    r#""publish":{"data_type":"str"},"publish_all":{},"insert":{"data_type":"str","json":"str"}}"#,
);

pub fn answer(caller: &Caller, object: &str, action: &str, method: &str) -> Result<String> {
    let is_async = object == "shared-state-async";
    if !(is_async || object == "shared-state") || !["list", "call"].contains(&action) {
        return Err(Error::new(
            exit::USAGE,
            "rpcd takes shared-state or shared-state-async, then list or call",
        ));
    }
    let methods = if is_async { ASYNC_METHODS } else { LUA_METHODS };
    if action == "list" {
        return Ok(methods.into());
    }
    if Members::parse(methods)?.get(method).is_none() {
        return Ok(r#"{"error":"Method not found"}"#.into());
    }
    let mut answer = Object::default();
    match call(caller, method, &mut answer) {
        // Upstream's Lua object answers an empty type with 404.
        Ok(data) if !is_async && data == "{}" => answer.raw("data", &"[]").raw("error", &404),
        Ok(data) => {
            answer.raw("data", &if data.is_empty() { "{}" } else { &data }).raw("error", &0)
        }
        Err(error) => {
            answer.raw("data", &"{}").raw("error", &error.code).text("message", &error.message)
        }
    };
    Ok(answer.end())
}

/// Carries out one of the listed methods, and returns its `data`. If that is a part of a type, the key that
/// comes next is added to the `answer`.
fn call(caller: &Caller, method: &str, answer: &mut Object) -> Result<String> {
    let input = caller.read_input(None)?;
    let message = Members::parse(json::decode(&input)?)?;
    let member = |name| message.require(name).map_err(|error| error.about("the message"));
    let name = || message.string("data_type").map_err(|error| error.about("the message"));
    let target = |dialect| Target::new(dialect, &name()?);
    let get = |dialect| {
        Ok::<Request, Error>(
            Query::Get { of: target(dialect)?, key: None, shape: Shape::Values }.into(),
        )
    };
    let insert = |dialect| {
        let insert = Insert {
            takes_any_value: true,
            is_from_visitor: dialect == Dialect::Async,
            ..Insert::new(target(dialect)?)
        };
        // The method's signature says that `json` is a string, but lime-app sends an object.
        let values = member("json")?;
        Ok::<_, Error>(Request::edit(
            Edit::Insert(insert),
            json::string(values).unwrap_or_else(|_| values.into()),
        ))
    };
    let optional = |name| {
        Ok::<_, Error>(
            message.get(name).map(json::string).transpose()?.filter(|text| !text.is_empty()),
        )
    };
    let flag = |name| match message.get(name) {
        None | Some("false") => Ok(false),
        Some("true") => Ok(true),
        Some(_) => Err(Error::input(format!("{name} has to be true or false"))),
    };
    let (format, as_metrics) = (Format::Json, method == "nodes" && flag("prometheus")?);
    let request = match method {
        "getFromSharedState" => get(Dialect::Lua)?,
        "getFromSharedStateMultiWriter" => get(Dialect::Multiwriter)?,
        "get" => get(Dialect::Async)?,
        "insertIntoSharedStateMultiWriter" => insert(Dialect::Multiwriter)?,
        "insert" => insert(Dialect::Async)?,
        "remove" => {
            Request::edit(Edit::Remove(Remove::new(target(Dialect::Multiwriter)?)), member("keys")?)
        }
        "sync" => {
            PeerCommand::Sync { of: target(Dialect::Async)?, peers: peers(caller, &message)? }
                .into()
        }
        "status" => Page::Status.request(optional("node")?, format),
        "peers" => Page::Peers.request(optional("node")?, format),
        "nodes" => {
            let view = if as_metrics { View::Metrics } else { View::Table(format) };
            MeshCommand::Nodes { view, checks: flag("check")? }.into()
        }
        "conflicts" => {
            let of = optional("data_type")?
                .map(|name| TypeId::new(Kind::Multiwriter, &name))
                .transpose()?;
            Query::Conflicts { of, key: None, format }.into()
        }
        "publish" => return publishers::publish(caller, &name()?).map(|()| String::new()),
        // lime-app takes any error here for a broken router, so only `status` tells of a failed publisher.
        _ => return publishers::publish_all(caller, Dialect::Async, true).map(|_| String::new()),
    };
    let Response { output, status } = caller.call(request);
    match status {
        Status::Warning(text) if method == "remove" => {
            Ok(Object::default().text("warning", &text).end())
        }
        // `status` fails if there are problems, and lists them in its output.
        Status::Failed(error) if method != "status" || output.is_empty() => Err(error),
        _ if as_metrics => fit(
            Object::default().text("text", json::decode(&output)?).end(),
            method,
            &message,
            answer,
        ),
        _ => fit(String::from_utf8_lossy(output.trim_ascii_end()).into(), method, &message, answer),
    }
}

/// Refuses `data` that ubus cannot carry, or cuts out the part that the message asks for.
fn fit(data: String, method: &str, message: &Members<'_>, answer: &mut Object) -> Result<String> {
    if !method.starts_with("get") {
        return blobmsg::check(&data, "use the command line").map(|()| data);
    } else if message.get("from").is_none() {
        return blobmsg::check(
            &data,
            "read it in parts, with \"from\":\"\" and then each \"next\"",
        )
        .map(|()| data);
    }
    let (part, next) = blobmsg::part(&data, &message.string("from")?);
    if let Some(next) = next {
        answer.text("next", &next);
    }
    part
}

/// The addresses in `peers_ip`, which is a string of them or an array of such strings.
fn peers(caller: &Caller, message: &Members<'_>) -> Result<Vec<String>> {
    let texts = match message.get("peers_ip") {
        None | Some("null") => Vec::new(),
        Some(text) if text.starts_with('"') => vec![text],
        Some(array) => json::elements(array)?,
    };
    let mut peers = Vec::new();
    let mut words = String::new();
    for text in texts {
        words = words + " " + &json::string(text)?;
    }
    if words.split_ascii_whitespace().count() > MAX_PEERS {
        return Err(Error::new(exit::USAGE, format!("name at most {MAX_PEERS} peers")));
    }
    for peer in words.split_ascii_whitespace() {
        // Anybody on the LAN may call this, and must not be able to make the router fetch a URL.
        let host = address::parse(&Kernel, peer, 0)?;
        // Nor may it have the router sync with the caller. Without any address left, the neighbours are taken.
        if !super::visitors::is_visitor(caller, host) {
            peers.push(peer.into());
        }
    }
    Ok(peers)
}
