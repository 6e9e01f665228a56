//! Reading `recorded/`, and reducing JSON to what it means.

use serde_json::Value;

pub fn text(name: &str) -> String {
    let path = format!("{}/tests/upstream/recorded/{name}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
}

pub fn parse(text: impl AsRef<[u8]>) -> Value {
    let text = text.as_ref();
    serde_json::from_slice(text)
        .unwrap_or_else(|error| panic!("{error}: {}", String::from_utf8_lossy(text)))
}

pub fn json(name: &str) -> Value {
    parse(text(name))
}

/// One line of a recording.
pub struct Record(pub Value);

impl Record {
    pub fn get(&self, field: &str) -> &str {
        self.0[field].as_str().unwrap_or_default()
    }

    pub fn exit(&self) -> i32 {
        self.0["exit"].as_i64().unwrap() as i32
    }
}

pub fn records(name: &str) -> Vec<Record> {
    text(name).lines().map(|line| Record(parse(line))).collect()
}

/// Everything that one end of a connection sent: `c2s` or `s2c`.
#[cfg(feature = "upstream-peers")]
pub fn stream(name: &str, direction: &str) -> Vec<u8> {
    let segments = records(name).into_iter().filter(|segment| segment.get("dir") == direction);
    segments.flat_map(|segment| hex::decode(segment.get("hex")).unwrap()).collect()
}

/// A state in Lua's shape, less the names of its writes, which Lua only passes on.
pub fn unnamed(mut state: Value) -> Value {
    for entry in state.as_object_mut().into_iter().flat_map(|state| state.values_mut()) {
        entry.as_object_mut().map(|entry| entry.remove("ssVersion"));
    }
    state
}

/// The same with its clock readings and random numbers blanked. No text is no entry.
pub fn lua_meaning(text: impl AsRef<[u8]>) -> Value {
    let mut state = unnamed(parse(if text.as_ref().is_empty() { b"[]" } else { text.as_ref() }));
    for entry in state.as_object_mut().into_iter().flat_map(|state| state.values_mut()) {
        for field in ["lastModified", "fortune"] {
            if let Some(number) = entry.get_mut(field).filter(|number| number.is_u64()) {
                *number = 0.into();
            }
        }
    }
    state
}

/// Rows in the C++ program's shape, with TTLs to the nearest 100 s, and ten years at most.
pub fn cpp_meaning(rows: &Value) -> Value {
    let mut rows = rows.clone();
    for row in rows.as_array_mut().into_iter().flatten() {
        let ttl = &mut row["value"]["mTtl"];
        let seconds = ttl["xint64"].as_i64().unwrap();
        assert_eq!(ttl["xstr64"], seconds.to_string());
        *ttl = ((seconds.min(10 * 365 * 24 * 3600) + 50) / 100).into();
    }
    rows
}
