//! Reading the drops, purges and displaced entries of a store of format 1. Its ordinary writes are read
//! by the same code as format 2.
//!
//! Such a store is migrated in place: each compaction writes format 2, and is as safe against power cuts
//! and a full flash as any other. Until every type has been compacted, the old records of drops and
//! purges filter the old files, and nothing else. Then they are deleted.

use std::sync::Arc;

use crate::codec::binary::Reader;
use crate::entry::lineage::{GENERATION_SHIFT, OldDot};
use crate::entry::type_id::RETIRED_GONE;
use crate::entry::{Entry, Key, Kind, Slot, TypeId, lineage, record};
use crate::error::Result;
use crate::state::{State, WritesByKey};
use crate::time::Instant;

/// The writes that one record of a drop or a purge has ended.
pub struct Gone {
    /// The writes of earlier generations have ended, and the others have not, except within `edges`.
    generation: u64,
    /// The starts and the ends, in order, of the stretches of old dots for which the opposite holds.
    edges: Vec<OldDot>,
}

impl Gone {
    fn decode(mut input: Reader<'_>) -> Result<Self> {
        let (generation, _witnesses) = (input.number()?, input.bytes()?);
        let (mut stretches, mut edges, mut last) =
            (Reader(input.bytes()?), Vec::new(), (0_u64, 0_u64));
        while !stretches.is_empty() {
            let run = last.0.saturating_add(stretches.number()?);
            let start = stretches.number()?.saturating_add(if run == last.0 { last.1 } else { 0 });
            last = (run, start.saturating_add(stretches.number()?));
            edges.extend([(run, start), last]);
        }
        Ok(Self { generation, edges })
    }

    pub fn has(&self, key: &str, entry: &Entry) -> bool {
        let dot = lineage::dot(key, entry);
        let is_in_stretch = self.edges.partition_point(|edge| *edge <= dot) % 2 == 1;
        (dot.1 >> GENERATION_SHIFT < self.generation) != is_in_stretch
    }
}

/// The `records` that concern the type `id` and that its policy accepts.
pub fn gone_of(records: &WritesByKey, id: &TypeId, state: &State) -> Arc<Vec<Gone>> {
    let path = format!("{}/{RETIRED_GONE}", Kind::Multiwriter.as_str());
    let counts = |(key, slot): &(&Key, &Slot)| {
        TypeId::from_path(key).as_ref() == Some(id)
            && state
                .tables
                .rules(id)
                .is_none_or(|rules| !rules.strikes_record(&path, key, &slot.entry))
    };
    let read =
        |(_, slot): (_, &Slot)| Gone::decode(Reader(&slot.entry.content.value()?.to_bytes()?)).ok();
    Arc::new(records.iter().filter(counts).filter_map(read).collect())
}

/// Unpacks the write that an entry of `_ss-displaced` holds.
pub fn displaced(packed: &Slot) -> Option<(TypeId, Key, Slot)> {
    let bytes = packed.entry.content.value()?.to_bytes().filter(|_| packed.own)?;
    let mut input = Reader(&bytes);
    // A flag and a label, and then the signer and the leaf of what replaced it.
    let [own, ..] = input.array::<32>().ok()?;
    let id = TypeId::decode(&mut input).ok()?;
    let (key, entry) = record::Decoder::of_own_files(id.kind(), Instant::default())
        .decode(input.bytes().ok()?)
        .ok()?;
    Some((id, key, Slot { own: own == 1, ..Slot::new(entry) }))
}
