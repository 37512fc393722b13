//! Every target, on seeded mutations of its examples.

use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;

/// A panic in a connection's task would end only that task.
static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

fn mutate(input: &mut Vec<u8>, random: &mut Rng) {
    let [from, to] = [(); 2].map(|()| random.usize(..input.len()));
    let stretch = from..(from + random.usize(1..9)).min(input.len());
    match random.u8(..5) {
        0 => input[to] = random.u8(..),
        1 => input[to] = input[from],
        2 => input[to] ^= 1 << random.u8(..8),
        3 if stretch.len() < input.len() => _ = input.drain(stretch),
        _ => _ = input.splice(to..to, input[stretch].to_vec()),
    }
}

#[test]
fn no_mutation_of_a_good_input_breaks_a_parser() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        HAS_PANICKED.store(true, Ordering::Relaxed);
        report(panic);
    }));
    for target in reentry_fuzz::TARGETS {
        let (examples, mut random, mut refused) = ((target.examples)(), Rng::with_seed(1), 0);
        // A target waits only a moment for its answer, and a broker on a busy machine may need longer.
        let takes_example = (0..100).any(|_| (target.run)(&examples[0]));
        assert!(takes_example, "{} refuses its example", target.name);
        for _ in 0..1000 {
            let mut input = random.choice(&examples).unwrap().clone();
            (0..random.u8(1..4)).for_each(|_| mutate(&mut input, &mut random));
            refused += u32::from(!(target.run)(&input));
            assert!(!HAS_PANICKED.load(Ordering::Relaxed), "{}: {}", target.name, input.escape_ascii());
        }
        assert!((1..1000).contains(&refused), "{} refused {refused}", target.name);
    }
    reentry_fuzz::stop();
}
