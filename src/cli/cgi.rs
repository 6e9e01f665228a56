//! `POST /cgi-bin/shared-state/TYPE`, through which Lua peers reach this node.

use std::io::Read;
use std::net::IpAddr;

use super::caller::Caller;
use super::visitors;
use crate::codec::input;
use crate::control::{Chore, Command, Dialect, Request, Response, Target};
use crate::error::{Error, Result, exit};
use crate::upstream::MAX_BODY;
use crate::upstream::lua::http;

fn variable(name: &str) -> String {
    std::env::var_os(name).unwrap_or_default().to_string_lossy().into()
}

/// The whole response. Upstream's errors are an empty 200; these have a status and a cause.
pub fn respond(caller: &Caller, dialect: Dialect) -> Response {
    let failure = |status: &str, cause: &dyn std::fmt::Display| {
        let head = "Content-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff";
        format!("Status: {status}\r\n{head}\r\n\r\n{cause}\n").into_bytes()
    };
    let output = match (variable("REQUEST_METHOD") == "POST").then(|| merge(caller, dialect)) {
        None => failure("405 Method Not Allowed", &"POST a state to this URL"),
        Some(Ok(body)) => [b"Content-Type: application/json\r\n\r\n", &body[..]].concat(),
        Some(Err(error)) => match error.code {
            exit::BAD_INPUT | exit::PROTOCOL => failure("400 Bad Request", &error),
            exit::FORBIDDEN => failure("403 Forbidden", &error),
            _ => failure("500 Internal Server Error", &error),
        },
    };
    Response { output, ..Response::default() }
}

/// Refuses a visitor, before it has read or written anything.
fn check_caller(caller: &Caller) -> Result<()> {
    let ip = variable("REMOTE_ADDR").split('%').next().and_then(|ip| ip.parse::<IpAddr>().ok());
    let host = (ip.unwrap_or([0; 4].into()).to_canonical(), 0).into();
    if visitors::is_visitor(caller, host) {
        Err(Error::new(exit::FORBIDDEN, "only routers are served"))
    } else {
        Ok(())
    }
}

fn merge(caller: &Caller, dialect: Dialect) -> Result<Vec<u8>> {
    check_caller(caller)?;
    let path = variable("PATH_INFO");
    let of = Target::new(dialect, path.strip_prefix('/').unwrap_or(&path))?;
    let (gzip, limit) =
        (http::is_gzip(&variable("QUERY_STRING")), caller.input_limit().min(MAX_BODY));
    // A chunked request, which is what Lua peers send, has no length.
    let length = variable("CONTENT_LENGTH").parse::<u64>().ok();
    if length.is_some_and(|length| length > limit as u64) {
        return Err(input::too_long(limit));
    }
    let input =
        http::read_body(&mut std::io::stdin().take(length.unwrap_or(u64::MAX)), gzip, limit)?;
    let state = caller
        .call(Request {
            command: Command::Chore(Chore::Reqsync { of, from: Some(variable("REMOTE_ADDR")) }),
            input,
        })
        .into_result()?;
    Ok(if gzip { http::compress(&state) } else { state })
}
