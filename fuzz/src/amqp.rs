//! AMQP's frames, properties and arguments, on a connection whose channel 1 is open.

use amq_protocol::protocol::{AMQPClass, basic, channel, confirm, connection, exchange, queue, tx};
use amq_protocol::types::{AMQPValue, FieldTable};
use bytes::{BufMut, BytesMut};
use reentry::listeners::amqp::frames::{
    FRAME_MAX, PROTOCOL_HEADER, Payload, decode, encode_content, encode_method,
};

/// Between the frames of an input, which have neither size nor end, so that a mutation may change their length.
const SEPARATOR: u8 = 0xCE;

macro_rules! method {
    ($out:expr, $channel:expr, $variant:ident $class:ident $name:ident { $($field:ident: $value:expr),* }) => {{
        #[allow(clippy::needless_update, reason = "some calls give every field")]
        let fields = $class::$name { $($field: $value.into(),)* ..Default::default() };
        encode_method($out, $channel, AMQPClass::$variant($class::AMQPMethod::$name(fields)));
    }};
}

fn table(fields: &[(&str, AMQPValue)]) -> FieldTable {
    fields
        .iter()
        .map(|(name, value)| ((*name).into(), value.clone()))
        .collect::<std::collections::BTreeMap<_, _>>()
        .into()
}

fn example(ending: fn(&mut Vec<u8>)) -> Vec<u8> {
    let (mut frames, text) = (Vec::new(), |text: &str| AMQPValue::LongString(text.into()));
    let out = &mut frames;
    let arguments = table(&[
        ("x-dead-letter-exchange", text("amq.fanout")),
        ("x-max-length", 3.into()),
        ("x-message-ttl", 90.into()),
    ]);
    method!(out, 1, Exchange exchange Declare { exchange: "x", kind: "topic", auto_delete: true });
    method!(out, 1, Queue queue Declare { exclusive: true, arguments: arguments });
    method!(out, 1, Queue queue Bind { exchange: "x", routing_key: "a.*.#" });
    method!(out, 1, Basic basic Publish { exchange: "x", routing_key: "a.b", mandatory: true });
    // Headers with the array CC, and an expiration.
    encode_content(out, 1, b"\x21\0\0\0\0\x10\x02CCA\0\0\0\x08S\0\0\0\x03a.c\x0250", b"body", FRAME_MAX);
    method!(out, 1, Basic basic Get {});
    ending(out);
    let (mut input, mut rest) = (Vec::new(), &frames[..]);
    while let [kind, _, _, _, _, high, low, after @ ..] = rest {
        let (payload, next) = after.split_at(usize::from(u16::from_be_bytes([*high, *low])) + 1);
        input.extend([kind].into_iter().chain(payload));
        rest = next;
    }
    input
}

pub fn examples() -> Vec<Vec<u8>> {
    let endings: [fn(&mut Vec<u8>); 3] = [
        |out| method!(out, 1, Basic basic Nack { delivery_tag: 1_u64 }),
        |out| {
            method!(out, 1, Tx tx Select {});
            method!(out, 1, Basic basic Ack { multiple: true });
            method!(out, 1, Tx tx Commit {});
        },
        |out| {
            method!(out, 1, Confirm confirm Select {});
            method!(out, 1, Basic basic Qos { prefetch_count: 1_u16 });
            method!(out, 1, Basic basic Consume { consumer_tag: "c" });
            method!(out, 1, Basic basic Recover { requeue: true });
            method!(out, 1, Queue queue Purge {});
        },
    ];
    endings.map(example).into()
}

fn methods(bytes: &[u8]) -> Vec<AMQPClass> {
    let mut buffer = BytesMut::from(bytes);
    let frames =
        std::iter::from_fn(|| decode(&mut buffer, FRAME_MAX).expect("the broker writes whole frames"));
    frames
        .filter_map(|(_, payload)| if let Payload::Method(method) = payload { Some(method) } else { None })
        .collect()
}

/// Whatever they are, the broker's answers are frames.
pub fn run(input: &[u8]) -> bool {
    _ = decode(&mut input.into(), FRAME_MAX);
    let out = &mut PROTOCOL_HEADER.to_vec();
    method!(out, 0, Connection connection StartOk { mechanism: "PLAIN", response: "\0guest\0guest" });
    method!(out, 0, Connection connection TuneOk {});
    method!(out, 0, Connection connection Open { virtual_host: "/" });
    method!(out, 1, Channel channel Open {});
    for (&kind, payload) in input.split(|&byte| byte == SEPARATOR).filter_map(<[u8]>::split_first) {
        out.extend([kind, 0, 1]);
        out.put_u32(payload.len() as u32);
        out.extend(payload.iter().chain([&SEPARATOR]));
    }
    method!(out, 0, Connection connection Close {});
    // After `close-ok` the broker waits for the client to hang up.
    let mut close_ok = Vec::new();
    method!(&mut close_ok, 0, Connection connection CloseOk {});
    let answers =
        methods(&crate::listener::exchange(|it| it.amqp, out, |answers| answers.ends_with(&close_ok)));
    matches!(answers.last(), Some(AMQPClass::Connection(connection::AMQPMethod::CloseOk(_))))
}
