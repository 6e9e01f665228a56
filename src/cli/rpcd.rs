//! The two ubus objects, as rpcd plug-ins: `list` names the methods, and `call METHOD` takes a JSON
//! message on standard input.

use super::caller::Caller;
use super::publishers;
use crate::control::{Dialect, OPERATOR, Op, Request, Status};
use crate::error::{Error, Result, exit};
use crate::json;
use crate::json::{Members, Object};

const LUA_METHODS: &str = r#"{"getFromSharedState":{"data_type":"value"},"getFromSharedStateMultiWriter":{"data_type":"value"},"insertIntoSharedStateMultiWriter":{"data_type":"value","json":"value"}"#;
const MESH_METHODS: &str = r#","remove":{"data_type":"str","keys":[]},"status":{},"peers":{},"nodes":{},"conflicts":{"data_type":"str"}"#;
const ASYNC_METHODS: &str = r#"{"sync":{"data_type":"str","peers_ip":"str"},"get":{"data_type":"str"},"publish":{"data_type":"str"},"publish_all":{},"insert":{"data_type":"str","json":"str"}}"#;

pub fn answer(caller: &Caller, object: &str, action: &str, method: &str) -> Result<String> {
    let is_async = object == "shared-state-async";
    if !(is_async || object == "shared-state") || !["list", "call"].contains(&action) {
        return Err(Error::new(
            exit::USAGE,
            "rpcd takes shared-state or shared-state-async, then list or call",
        ));
    }
    if action == "list" {
        let more = if OPERATOR { MESH_METHODS } else { "" };
        return Ok(if is_async { ASYNC_METHODS.into() } else { [LUA_METHODS, more, "}"].concat() });
    }
    let (op, dialect) = match (is_async, method) {
        (false, "getFromSharedState") => (Op::Get, Dialect::Lua),
        (false, "getFromSharedStateMultiWriter") => (Op::Get, Dialect::Multiwriter),
        (false, "insertIntoSharedStateMultiWriter") => (Op::Insert, Dialect::Multiwriter),
        (false, "remove") if OPERATOR => (Op::Remove, Dialect::Multiwriter),
        (false, "status" | "conflicts") if OPERATOR => (Op::Status, Dialect::Multiwriter),
        (false, "peers" | "nodes") if OPERATOR => (Op::Peers, Dialect::Multiwriter),
        (true, "get") => (Op::Get, Dialect::Async),
        (true, "insert") => (Op::Insert, Dialect::Async),
        (true, "sync") => (Op::Sync, Dialect::Async),
        (true, "publish" | "publish_all") => (Op::RunHooks, Dialect::Async),
        _ => return Ok(r#"{"error":"Method not found"}"#.into()),
    };
    let mut answer = Object::default();
    match call(caller, op, dialect, method) {
        // The Lua object answers an empty type with 404.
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

fn call(caller: &Caller, op: Op, dialect: Dialect, method: &str) -> Result<String> {
    let input = caller.read_input(None)?;
    let message = Members::parse(json::decode(&input)?)?;
    if method == "publish_all" {
        // lime-app takes any other code for a broken router. `status` names a publisher that failed.
        return publishers::publish_all(caller, dialect, true).map(|_| String::new());
    }
    if matches!(op, Op::Status | Op::Peers) {
        return look(caller, op, method, &message);
    }
    let name = message.string("data_type").map_err(|error| error.about("the message"))?;
    if method == "publish" {
        return publishers::publish(caller, &name).map(|()| String::new());
    }
    let mut request = Request { values: true, ..Request::new(op, dialect, &name) };
    if op == Op::Insert {
        // The method's signature says a string, and lime-app sends an object.
        let values = message.require("json").map_err(|error| error.about("the message"))?;
        request.body = json::string(values).unwrap_or_else(|_| values.into()).into_bytes();
        request = if dialect == Dialect::Async { request.marked() } else { request };
    }
    if op == Op::Remove {
        request.body = message.require("keys").map_err(|error| error.about("the message"))?.into();
    }
    if let Some(peers) = message.get("peers_ip").filter(|peers| op == Op::Sync && *peers != "null")
    {
        let peers = if peers.starts_with('"') { vec![peers] } else { json::elements(peers)? };
        for peer in peers {
            for address in json::string(peer)?.split_ascii_whitespace() {
                // This object is open to anyone on the LAN, who must not make the router fetch URLs.
                crate::config::address::parse(address, 0)?;
                request.arguments.push(address.into());
            }
        }
    }
    let response = caller.call(request);
    if let (Status::Warning(text), true) = (&response.status, op == Op::Remove) {
        return Ok(Object::default().text("warning", text).end());
    }
    let output = response.into_result()?;
    Ok(String::from_utf8_lossy(output.trim_ascii_end()).into())
}

fn look(caller: &Caller, op: Op, method: &str, message: &Members<'_>) -> Result<String> {
    let name = message.get("data_type").map(json::string).transpose()?;
    let request = Request { json: true, ..Request::new(op, Dialect::Multiwriter, "") };
    let response = caller.call(match method {
        "nodes" => request.with(method),
        "conflicts" => Request { name: name.unwrap_or_default(), ..request.with(method) },
        _ => request,
    });
    // `status` fails if there are problems, which it then lists.
    let output = if response.output.is_empty() { response.into_result()? } else { response.output };
    Ok(String::from_utf8_lossy(output.trim_ascii_end()).into())
}
