#![no_main]

mod corpus;
#[path = "../../tests/parsers/cards.rs"]
mod parser;
#[path = "../../tests/parsers/rig.rs"]
mod rig;

libfuzzer_sys::fuzz_target!(init: corpus::seed(parser::samples()), |input: &[u8]| {
    parser::check(input);
});
