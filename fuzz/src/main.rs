//! libFuzzer on the target that `FUZZ_TARGET` names, with its examples put into `FUZZ_CORPUS`.
#![no_main]

use std::sync::LazyLock;

use reentry_fuzz::{Target, target};

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| target(&variable("FUZZ_TARGET")));

fn variable(name: &str) -> String {
    std::env::var(name).expect("scripts/fuzz sets it")
}

fn write_examples() {
    for (nth, example) in (CHOSEN.examples)().into_iter().enumerate() {
        std::fs::write(format!("{}/example-{nth}", variable("FUZZ_CORPUS")), example)
            .expect("it is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: write_examples(), |input: &[u8]| {
    (CHOSEN.run)(input);
});
