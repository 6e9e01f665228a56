//! Compact sorted maps and sets of keys. Slots are most of a node's memory, and a B-tree would leave a
//! third of its capacity empty. It would also add 5 KB to the binary for each kind of value.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::type_id::Key;

/// The most keys in a run, and how many keys a run's capacity grows by. On a router, a full run of slots
/// fills a page.
const RUN: usize = 36;
const GROWTH: usize = 4;
/// Through how many full runs an insert shifts keys before it begins a new run.
const REACH: usize = 4;

/// A sorted map, stored as *runs*: short vectors of consecutive keys. No run is empty.
#[derive(Debug)]
pub struct KeyMap<V> {
    runs: Vec<Vec<(Key, V)>>,
    len: usize,
    /// Where the last search ended. Merging and pushing an entry look up its key several times, and then
    /// the next key, so a search starts here.
    finger: AtomicUsize,
}

/// A set of keys.
pub type KeySet = KeyMap<()>;

impl<V> Default for KeyMap<V> {
    fn default() -> Self {
        Self { runs: Vec::new(), len: 0, finger: AtomicUsize::new(0) }
    }
}

impl<V: Clone> Clone for KeyMap<V> {
    fn clone(&self) -> Self {
        Self { runs: self.runs.clone(), len: self.len, ..Self::default() }
    }
}

impl KeySet {
    /// Adds a key, and returns whether it is new.
    pub fn add(&mut self, key: &Key) -> bool {
        self.insert(key.clone(), ()).is_none()
    }
}

impl<V> KeyMap<V> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn contains(&self, key: &str) -> bool {
        self.find(key).1.is_ok()
    }

    pub fn iter(&self) -> Iter<'_, V> {
        Iter { runs: &self.runs, place: 0 }
    }

    pub fn last_key(&self) -> Option<&Key> {
        Some(&self.runs.last()?.last()?.0)
    }

    /// Consumes the map in order, and frees each run once it has been read.
    pub fn drain(self) -> impl Iterator<Item = (Key, V)> {
        self.runs.into_iter().flatten()
    }

    /// The run that a key belongs to, and the position that the key has or would have in that run.
    fn find(&self, key: &str) -> (usize, Result<usize, usize>) {
        let finger = self.finger.load(Ordering::Relaxed);
        let (run, place) = (finger / (RUN + 1), finger % (RUN + 1));
        if self.runs.get(run).and_then(|run| run.get(place)).is_some_and(|held| *held.0 == *key) {
            return (run, Ok(place));
        }
        let is_past = |run: &Vec<(Key, V)>| *run[0].0 <= *key;
        let [here, next] = [run, run + 1].map(|run| self.runs.get(run).is_some_and(is_past));
        let run =
            if here && !next { run } else { self.runs.partition_point(is_past).saturating_sub(1) };
        let place = |run: &Vec<(Key, V)>| run.binary_search_by(|(held, _)| (**held).cmp(key));
        let found @ (Ok(place) | Err(place)) = self.runs.get(run).map_or(Err(0), place);
        self.finger.store(run * (RUN + 1) + place, Ordering::Relaxed);
        (run, found)
    }

    pub fn get(&self, key: &str) -> Option<&V> {
        let (run, place) = self.find(key);
        place.ok().map(|place| &self.runs[run][place].1)
    }

    /// The keys from `start` on, with their values.
    pub fn from(&self, start: &str) -> Iter<'_, V> {
        let (run, Ok(place) | Err(place)) = self.find(start);
        Iter { runs: &self.runs[run..], place }
    }

    pub fn insert(&mut self, key: Key, value: V) -> Option<V> {
        let (mut run, mut place) = match self.find(&key) {
            (run, Ok(place)) => {
                return Some(std::mem::replace(&mut self.runs[run][place].1, value));
            }
            (run, Err(place)) => (run, place),
        };
        let (mut carried, last) = ((key, value), run + REACH);
        while let Some(full) = self.runs.get_mut(run).filter(|r| r.len() == RUN && run < last) {
            if let Some(displaced) = full.pop_if(|_| place < RUN) {
                full.insert(place, std::mem::replace(&mut carried, displaced));
            }
            run += 1;
            place = 0;
        }
        if self.runs.get(run).is_none_or(|run| run.len() == RUN) {
            self.runs.insert(run, Vec::new());
        }
        let run = &mut self.runs[run];
        if run.len() == run.capacity() {
            run.reserve_exact(GROWTH);
        }
        run.insert(place, carried);
        self.len += 1;
        None
    }

    pub fn remove(&mut self, key: &str) -> Option<V> {
        let (index, place) = self.find(key);
        let run = self.runs.get_mut(index)?;
        let (_, value) = run.remove(place.ok()?);
        self.len -= 1;
        if run.is_empty() {
            self.runs.remove(index);
        } else if run.capacity() - run.len() > GROWTH {
            run.shrink_to_fit();
        }
        Some(value)
    }
}

pub struct Iter<'a, V> {
    runs: &'a [Vec<(Key, V)>],
    place: usize,
}

impl<'a, V> Iterator for Iter<'a, V> {
    type Item = (&'a Key, &'a V);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (run, rest) = self.runs.split_first()?;
            if let Some((key, value)) = run.get(self.place) {
                self.place += 1;
                return Some((key, value));
            }
            self.runs = rest;
            self.place = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn it_holds_what_a_map_would_and_leaves_few_places_empty() {
        let mut random = StdRng::seed_from_u64(0);
        let (mut slots, mut map) = (KeyMap::default(), BTreeMap::new());
        for changes in 0..20_000 {
            let key: Key = random.random_range(0..2000).to_string().into();
            let (got, wanted) = match random.random_ratio(if changes < 12_000 { 3 } else { 1 }, 4) {
                true => (slots.insert(key.clone(), changes), map.insert(key.clone(), changes)),
                false => (slots.remove(&key), map.remove(&key)),
            };
            assert_eq!(got, wanted);
            assert_eq!(slots.get(&key), map.get(&key));
            let next = slots.from(&key);
            assert!(next.take(40).eq(map.range(key.clone()..).take(40)));
            assert_eq!(slots.len(), map.len());
            if changes == 12_000 {
                let places: usize = slots.runs.iter().map(Vec::capacity).sum();
                assert!(places < slots.len() * 9 / 8, "{places} places for {}", slots.len());
            }
        }
    }
}
