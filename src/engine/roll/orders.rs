//! The commands that concern the whole mesh: what each checks, and the roll call that it makes.

use std::sync::Arc;

use super::asker::{Asker, Purpose};
use super::listing::Listing;
use super::purges;
use crate::control::{Op, Request, Response};
use crate::engine::{Context, Id};
use crate::error::{Error, Result, excerpt, exit};
use crate::json;
use crate::state::{Builtin, Table, TypeId};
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
        Purpose::Confirm(id, keys, cx.now + Duration::from_millis(request.ttl.into()))
    } else if request.has("forget") {
        asker.answer_after(client, Builtin::Nodes, forget(&request, cx)?);
        return Ok(());
    } else if request.has("clear") {
        asker.answer_after(client, Builtin::Conflicts, clear(&request, cx)?);
        return Ok(());
    } else {
        let id = cx.service.allowed(&request)?;
        cx.service.node.state.check_writable(Some(&id))?;
        cx.service.node.state.check_signer(&id)?;
        let purpose = if request.has("purge") { purge(id, cx) } else { drop_type(id, cx) }?;
        let Some(purpose) = purpose else {
            let text = "nothing was changed: this node has no such type, or no marker in it";
            let hint = cx.service.kind_warning(&request).map(|hint| format!("; {hint}"));
            let warning = format!("{text}{}", hint.unwrap_or_default());
            cx.answer(client, Response::default().warn(Some(warning)));
            return Ok(());
        };
        purpose
    };
    asker.call(Some(client), purpose, cx)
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

fn clear(request: &Request, cx: &mut Context) -> Result<Response> {
    let state = &mut cx.service.node.state;
    state.check_writable(None)?;
    let rows = state.conflicts(request.named()?, request.flag("of"));
    state.settle(&rows, cx.now.millis());
    Ok(Response::default())
}

fn drop_type(id: TypeId, cx: &Context) -> Result<Option<Purpose>> {
    let state = &cx.service.node.state;
    let is_turned_down = cx.service.is_partial(&id) || cx.service.node.engine.lacks_room_for(&id);
    if state.table(&id).is_none() && !is_turned_down {
        return Ok(None);
    }
    purges::refuse_beside_older("dropped", cx)?;
    Ok(Some(Purpose::Drop(id.clone(), state.next_generation(&id)?, Vec::new())))
}

/// It begins a generation only if nothing less ends every marker.
fn purge(id: TypeId, cx: &Context) -> Result<Option<Purpose>> {
    let state = &cx.service.node.state;
    if cx.service.is_partial(&id) {
        return Err(Error::input(format!(
            "only a part of {id} is loaded: see 'status', or use 'drop'"
        )));
    }
    let markers = state.table(&id).map_or(0, Table::markers);
    if markers == 0 {
        return Ok(None);
    }
    purges::refuse_beside_older("purged", cx)?;
    // A thief's lineage can name other nodes' writes that are yet to be made.
    let precise = purges::plan(state, &id, 0, None).filter(|_| !state.is_protected(&id));
    let plan = match precise.filter(|plan| plan.1 == markers) {
        // It would end every write of the mesh that this node is yet to join.
        None if state.is_alone() => {
            let text = "nothing was purged: some markers can only go once this node has met its \
                        mesh; without one, export, drop, and import --overwrite";
            return Err(Error::new(exit::FORBIDDEN, text));
        }
        None => purges::plan(state, &id, state.next_generation(&id)?, None),
        precise => precise,
    };
    let text =
        "too many entries would have to be named as spared: export, drop, and import --overwrite";
    let (plan, count) = plan.ok_or_else(|| Error::new(exit::FAILURE, text))?;
    Ok(Some(Purpose::Purge(id, Arc::new(plan), count, true)))
}
