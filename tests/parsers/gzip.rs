//! The packed bodies of Lua peers.

use shared_state::internals::upstream::lua::http::{compress, read_body};

const LIMIT: usize = 1 << 16;

/// Returns whether it is a packed body.
pub fn check(input: &[u8]) -> bool {
    let unpack = |mut packed: &[u8], limit| read_body(&mut packed, true, limit);
    assert_eq!(unpack(&compress(input), LIMIT + 2 * input.len()).unwrap(), input);
    unpack(input, LIMIT).inspect(|body| assert!(body.len() <= LIMIT)).is_ok()
}

pub fn samples() -> Vec<Vec<u8>> {
    let mut named = compress(b"{}");
    named[3] = 4 | 8 | 16 | 2;
    named.splice(10..10, *b"\x02\0abstate.json\0a comment\0\0\0");
    vec![
        named,
        compress(&[b'x'; 9000]),
        compress(br#"{"k":{"bleachTTL":30,"author":"a","data":1}}"#),
    ]
}
