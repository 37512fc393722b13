//! Each target takes any bytes, and panics if a property of its parser does not hold. `cargo test`
//! gives them seeded mutations of their examples, and `scripts/fuzz` gives them to libFuzzer.

mod amqp;
mod classic;
mod listener;
mod log;
mod pack;
mod texts;

pub use listener::stop;

/// A parser under test.
pub struct Target {
    pub name: &'static str,
    /// Gives whether the input was taken as good.
    pub run: fn(&[u8]) -> bool,
    /// Good inputs, to begin from.
    pub examples: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 7] = [
    Target { name: "log", run: log::run, examples: log::examples },
    Target { name: "pack", run: pack::run, examples: pack::examples },
    Target { name: "classic-frame", run: classic::run_frame, examples: classic::frames },
    Target { name: "classic-bodies", run: classic::run_requests, examples: classic::requests },
    Target { name: "amqp", run: amqp::run, examples: amqp::examples },
    Target { name: "sql", run: texts::run_filter, examples: texts::filters },
    Target { name: "handles", run: texts::run_handle, examples: texts::handles },
];

/// The target of that name.
pub fn target(name: &str) -> &'static Target {
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| panic!("there is no target {name}"))
}
