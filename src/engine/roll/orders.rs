//! The commands that concern the whole mesh: what each checks, and the roll call that it makes.

use super::asker::{Asker, Dropping, Purpose, Subject, names};
use super::listing::Listing;
use crate::control::{Op, Request, Response};
use crate::engine::context::Context;
use crate::engine::io::Id;
use crate::error::{Error, Result, excerpt, exit};
use crate::json;
use crate::service::roster::is_upstream;
use crate::state::{Builtin, Kind};
use crate::time::Duration;

pub fn start(asker: &mut Asker, client: Id, request: Request, cx: &mut Context) -> Result<()> {
    cx.service.catch_up(cx.now);
    let purpose = if request.op == Op::Peers {
        if !cx.service.serving {
            return Err(crate::service::needs_daemon());
        }
        Purpose::List(Listing::new(request.json))
    } else if request.has("all") {
        let (id, keys) = (request.id()?, json::elements(json::decode(&request.body)?)?);
        let keys = keys.into_iter().map(json::string).collect::<Result<_>>()?;
        cx.service.node.publish_deferred(Some(&id), cx.now);
        let subject = match request.has("endings") {
            true => Subject::Endings(cx.service.node.state.ending_dots(&id)),
            false => Subject::Keys(keys),
        };
        Purpose::Confirm(id, subject, cx.now + Duration::from_millis(request.ttl.into()))
    } else if request.has("forget") {
        asker.answer_after(client, Builtin::Nodes, forget(&request, cx)?);
        return Ok(());
    } else if request.has("drop") {
        Purpose::Drop(dropping(&request, cx)?)
    } else {
        return Err(crate::control::other_release());
    };
    asker.call(client, purpose, cx)
}

fn forget(request: &Request, cx: &mut Context) -> Result<Response> {
    let listed = cx.service.listed();
    let state = &mut cx.service.node.state;
    state.check_writable(None)?;
    for name in request.flags("of") {
        if *name == *state.hostname {
            return Err(Error::input("a node cannot forget itself: do it on another"));
        }
        if !listed.contains(name) {
            return Err(Error::input(format!("no node is listed as {}", excerpt(name))));
        }
    }
    for name in request.flags("of") {
        state.post(Builtin::Nodes, name, None, cx.now.millis())?;
    }
    Ok(Response::default())
}

fn dropping(request: &Request, cx: &mut Context) -> Result<Dropping> {
    let (id, listed) = (cx.service.allowed(request)?, cx.service.listed());
    cx.service.node.state.check_writable(Some(&id))?;
    cx.service.node.state.check_ender(&id)?;
    // Their expiring entries have no names, and would all come back as new.
    let upstream = names(&mut listed.iter().filter(|it| is_upstream(it.1)).map(|it| it.0));
    if id.kind() == Kind::Expiring && !upstream.is_empty() {
        let text = format!(
            "nothing was dropped: upstream's programs run on {upstream}; upgrade them, or use 'nodes \
forget' for those that are gone"
        );
        return Err(Error::new(exit::FORBIDDEN, text));
    }
    let (own, others) = Default::default();
    Ok(Dropping { id, own, others, is_cut: false, hint: cx.service.kind_warning(request) })
}
