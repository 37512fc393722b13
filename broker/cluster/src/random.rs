/// A random number that is not zero.
pub(crate) fn draw_id() -> u64 {
    getrandom::u64().expect("the system has randomness").max(1)
}
