//! What the bodies look like. A broker may compress them, so they must differ as real ones do.

use std::io::Write;

use clap::ValueEnum;
use fastrand::Rng;

/// Every body has its number at this place, in hex digits.
pub const NUMBER_AT: std::ops::Range<usize> = 8..18;
pub const SMALLEST_BODY: u64 = 32;

const WORDS: [&str; 24] = [
    "red", "steel", "garden", "cotton", "lamp", "chair", "wireless", "classic", "small", "kitchen", "oak",
    "travel", "bottle", "cable", "winter", "jacket", "glass", "outdoor", "premium", "towel", "black", "kids",
    "leather", "speaker",
];
const STATUSES: [&str; 4] = ["paid", "placed", "shipped", "refunded"];
const PATHS: [&str; 6] =
    ["/api/orders", "/api/users", "/static/img", "/products", "/api/cart/items", "/search"];
const METHODS: [&str; 5] = ["GET", "GET", "GET", "POST", "PUT"];
const CODES: [u16; 8] = [200, 200, 200, 200, 200, 304, 404, 500];

#[derive(Clone, Copy, ValueEnum)]
pub enum Content {
    /// Orders, each with its own ids, prices and products
    Json,
    /// Bytes that cannot be compressed
    Random,
    /// Lines of a web server's access log. They have about 100 bytes, whatever the size is set to
    Log,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn order(random: &mut Rng, size: usize) -> std::io::Result<Vec<u8>> {
    const END: &[u8] = br#"],"note":""}"#;
    let mut body = br#"{"seq":"0000000000""#.to_vec();
    let mut head = Vec::new();
    write!(head, r#","id":"{:032x}","status":"{}""#, random.u128(..), pick(random, &STATUSES))?;
    write!(head, r#","customer":{},"placed_at":{}"#, random.u32(..10_000_000), random.u32(1 << 30..1 << 31))?;
    write!(head, r#","items":["#)?;
    if body.len() + head.len() + END.len() > size {
        body.resize(size - 1, b' ');
        body.push(b'}');
        return Ok(body);
    }
    body.extend(head);
    let mut separator = "";
    loop {
        let mut item = Vec::new();
        let name = [(); 3].map(|()| pick(random, &WORDS)).join(" ");
        write!(item, r#"{separator}{{"sku":"SKU-{:06}","name":"{name}""#, random.u32(..1_000_000))?;
        write!(item, r#","quantity":{},"in_stock":{}"#, random.u8(1..10), random.bool())?;
        write!(item, r#","unit_price":{}.{:02}}}"#, random.u16(..500), random.u8(..100))?;
        if body.len() + item.len() + END.len() > size {
            break;
        }
        body.extend(item);
        separator = ",";
    }
    let (before_note, after_note) = END.split_at(END.len() - 2);
    body.extend(before_note);
    body.resize_with(size - after_note.len(), || random.alphanumeric() as u8);
    body.extend(after_note);
    Ok(body)
}

fn log_line(random: &mut Rng, nth: usize) -> std::io::Result<Vec<u8>> {
    let mut line = b"request=0000000000 ".to_vec();
    let (minute, second) = (nth / 60_000 % 60, nth / 1000 % 60);
    write!(line, "10.{}.{}.{} ", random.u8(..4), random.u8(..), random.u8(..))?;
    write!(line, "[04/Jan/2027:12:{minute:02}:{second:02}] ")?;
    write!(line, r#""{} {}/{} HTTP/1.1" "#, pick(random, &METHODS), pick(random, &PATHS), random.u16(..))?;
    write!(line, "{} {}", pick(random, &CODES), random.u16(..))?;
    Ok(line)
}

impl Content {
    /// The body number `nth`, but with zeros or anything else at [`NUMBER_AT`].
    pub fn make(self, random: &mut Rng, size: usize, nth: usize) -> Vec<u8> {
        let made = match self {
            Self::Json => order(random, size),
            Self::Log => log_line(random, nth),
            Self::Random => {
                let mut body = vec![0; size];
                random.fill(&mut body);
                Ok(body)
            }
        };
        made.expect("a vector grows")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_is_json_of_the_size_that_was_asked_for() {
        for size in [SMALLEST_BODY as usize, 128, 200, 1024, 65_536] {
            let body = Content::Json.make(&mut Rng::with_seed(1), size, 0);
            let order: serde_json::Value = serde_json::from_slice(&body).unwrap();
            assert_eq!((body.len(), order["seq"].as_str().unwrap().as_bytes()), (size, &body[NUMBER_AT]));
        }
    }
}
