//! Which routers hold a mesh together.

use std::cmp::Reverse;

use crate::scenario::topology::Topology;
use crate::text::{counted, listed};

/// How many such routers are named, and how many parts for each, unless all are asked for.
const MAX_ROUTERS: usize = 10;
const MAX_PARTS: usize = 4;

/// What the loss of one router leaves.
struct Split {
    router: usize,
    /// The size of the largest part.
    rest: usize,
    /// The other parts, the largest first.
    cut_off: Vec<Vec<usize>>,
}

/// Those of a connected mesh, the worst first.
fn splits(mesh: &Topology) -> Vec<Split> {
    let split = |router: usize| {
        let mut parts = mesh.parts(|node| node != router, |_| true);
        parts.sort_by_key(|part| Reverse(part.len()));
        (parts.len() > 1).then(|| Split { router, rest: parts.remove(0).len(), cut_off: parts })
    };
    let mut splits = Vec::from_iter((0..mesh.names.len()).filter_map(split));
    splits.sort_by_key(|split| split.rest);
    splits
}

pub fn describe(mesh: &Topology, in_full: bool) -> String {
    let splits = splits(mesh);
    if splits.is_empty() {
        return "No single router's loss splits the mesh.\n".into();
    }
    let [routers, parts] = if in_full { [usize::MAX; 2] } else { [MAX_ROUTERS, MAX_PARTS] };
    let mut text = format!("Routers whose loss splits the mesh: {}\n", splits.len());
    for Split { router, rest, cut_off } in splits.iter().take(routers) {
        let (name, lost) = (&mesh.names[*router], counted(mesh.names.len() - 1 - rest, "router"));
        text += &format!(
            "  Losing {name} cuts {lost} off from the other {rest}, in {}:\n",
            counted(cut_off.len(), "part")
        );
        for part in cut_off.iter().take(parts) {
            let names = Vec::from_iter(part.iter().map(|node| mesh.names[*node].as_str()));
            text += &format!("    {}\n", if in_full { names.join(", ") } else { listed(names) });
        }
        if cut_off.len() > parts {
            text += &format!("    and {}\n", counted(cut_off.len() - parts, "more part"));
        }
    }
    if splits.len() > routers {
        text += &format!("  --all names the other {}.\n", splits.len() - routers);
    }
    text
}
