//! One copy of what many entries have in common: their author, what they had seen, a short value.

use std::rc::Rc;

use crate::codec::binary::hash;
use crate::entry::{Content, Entry};

/// The most places, and the bytes of state for each below that.
const MAX_PLACES: usize = 8192;
const BYTES_PER_PLACE: usize = 1024;
/// Longer values are seldom the same.
const SHORT: usize = 32;

/// It has one place for each hash, so it forgets by itself, and at worst misses a copy.
#[derive(Default)]
pub struct Interner {
    texts: Vec<Option<Rc<str>>>,
    fields: Vec<Option<Rc<[u8]>>>,
}

fn share<T: ?Sized + AsRef<[u8]>>(places: &mut Vec<Option<Rc<T>>>, size: usize, item: &mut Rc<T>) {
    if places.len() < size {
        places.resize(size, None);
    }
    let (bytes, count) = ((**item).as_ref(), places.len());
    match &mut places[hash(bytes) as usize % count] {
        Some(known) if (**known).as_ref() == bytes => *item = known.clone(),
        place => *place = Some(item.clone()),
    }
}

impl Interner {
    /// For an entry that joins a state of so many `bytes`.
    pub fn share(&mut self, entry: &mut Entry, bytes: usize) {
        let size = (bytes / BYTES_PER_PLACE).next_power_of_two().clamp(16, MAX_PLACES);
        share(&mut self.texts, size, &mut entry.author);
        if let Content::Value(value) = &mut entry.content
            && value.text.len() <= SHORT
        {
            share(&mut self.texts, size, &mut value.text);
        }
        if let Some(extra) = entry.extra.as_mut().filter(|extra| extra.len() <= 4 * SHORT) {
            share(&mut self.fields, size / 4, extra);
        }
    }
}
