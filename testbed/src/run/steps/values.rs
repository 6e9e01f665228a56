//! The keys and values that steps write.

use std::hash::{DefaultHasher, Hash, Hasher};

use rand::SeedableRng;
use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;

use crate::data::Batch;
use crate::scenario::Scenario;
use crate::scenario::step::{Write, json_of};

/// A JSON string of about `bytes` bytes that hardly compresses, and is the same for one `seed`.
pub fn random_value(seed: impl Hash, bytes: usize) -> String {
    let mut hasher = DefaultHasher::new();
    seed.hash(&mut hasher);
    let mut random = StdRng::seed_from_u64(hasher.finish());
    format!("\"{}\"", Alphanumeric.sample_string(&mut random, bytes.saturating_sub(2)))
}

/// What a `write` step writes on one node.
pub fn batch(scenario: &Scenario, write: &Write, node: usize) -> Batch {
    let name = &scenario.nodes[node].name;
    let json = json_of(&write.value, &write.json);
    let values = (1..=write.count.unwrap_or(1)).map(|number| {
        let fill = |text: &str| text.replace("{node}", name).replace("{n}", &number.to_string());
        let key = fill(&write.key);
        let random = || random_value((name, &key, write.seed), write.bytes.unwrap_or_default());
        let value = json.as_deref().map_or_else(random, fill);
        (key, Some(value))
    });
    let ttl = write.ttl.or(scenario.file.expiring.get(&write.r#type).copied());
    Batch { of: scenario.type_of(&write.r#type), values: values.collect(), ttl }
}
