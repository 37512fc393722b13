//! Frames of RocketMQ's classic protocol: a length, a header in JSON or binary, and a body.

use std::borrow::Cow;
use std::fmt::Display;

use bytes::{Buf, BufMut, Bytes, BytesMut, TryGetError};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::Fields;
use super::lenient;
use crate::net::memory::swell;

/// The largest frame, without its length.
pub const MAX_FRAME: usize = 16 << 20;
/// The ordinal of RocketMQ 5.3.3, as which this broker answers.
pub const VERSION: i32 = 479;

/// Far over the largest properties, which a header may have in six times their size.
const MAX_HEADER: usize = 1 << 20;
const USUAL_HEADER: usize = 320;
const RESPONSE: i32 = 1;
const ONEWAY: i32 = 2;
const LANGUAGES: [&str; 13] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS",
    "RUST",
];

/// A request or a response.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Command {
    /// What is asked, or how it went.
    pub code: i32,
    /// The sender's language.
    pub language: &'static str,
    /// The ordinal of the sender's version.
    pub version: i32,
    /// Pairs a response with its request.
    pub opaque: i32,
    /// An error's text.
    pub remark: String,
    /// The named fields, all as text.
    pub fields: Fields,
    /// The body.
    pub body: Bytes,
    /// Whether its header is binary, not JSON.
    pub is_binary: bool,
    flags: i32,
}

/// Why bytes are no frame. Nothing after them on that connection can be trusted.
#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    /// The length is out of range.
    #[error("a frame of {0} bytes, where 4 to {MAX_FRAME} may be")]
    Length(usize),
    /// The connection ended within a frame.
    #[error("only {0} bytes of a frame")]
    Unfinished(usize),
    /// The client speaks HTTP/2.
    #[error("a gRPC call, which belongs on the gRPC port")]
    Grpc,
    /// The header is not what it claims to be.
    #[error("a frame whose header {0}")]
    Header(String),
}

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self::Header("is cut short".into())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct JsonHeader<Text, Map> {
    #[serde(deserialize_with = "lenient::number")]
    code: i32,
    language: Option<Text>,
    #[serde(default, deserialize_with = "lenient::number")]
    version: i32,
    #[serde(default, deserialize_with = "lenient::number")]
    opaque: i32,
    #[serde(default, deserialize_with = "lenient::number")]
    flag: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    remark: Option<Text>,
    ext_fields: Option<Map>,
}

/// The few numbers by which a frame can be paired with its response. Reading them parses no field.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub code: i32,
    pub opaque: i32,
    is_binary: bool,
    flags: i32,
}

impl Head {
    /// The size of the frame that `start` begins, without its body, if enough of it is there to tell.
    pub fn size_in(start: &[u8]) -> Option<usize> {
        start.get(5..8).map(|mut length| 8 + length.get_uint(3) as usize)
    }

    /// `start` is a frame without its body. It gives `None` if that is malformed.
    pub fn of(start: &[u8]) -> Option<Self> {
        let mut header = start.get(8..)?;
        if start[4] == 0 {
            let JsonHeader::<IgnoredAny, IgnoredAny> { code, opaque, flag, .. } =
                serde_json::from_str(&text(header)).ok()?;
            return Some(Self { code, opaque, is_binary: false, flags: flag });
        }
        let code = header.try_get_i16().ok()?.into();
        let _language_and_version = header.try_get_uint(3).ok()?;
        Some(Self {
            code,
            opaque: header.try_get_i32().ok()?,
            is_binary: true,
            flags: header.try_get_i32().ok()?,
        })
    }

    pub fn is_response(self) -> bool {
        self.flags & RESPONSE != 0
    }

    pub fn wants_response(self) -> bool {
        self.flags & (RESPONSE | ONEWAY) == 0
    }

    /// Makes `response` the one to this request.
    pub fn answer_with(self, response: Command) -> Command {
        Command { flags: RESPONSE, opaque: self.opaque, is_binary: self.is_binary, ..response }
    }
}

impl Command {
    /// A command with this code and no fields.
    pub fn new(code: i32) -> Self {
        Self { code, language: LANGUAGES[0], version: VERSION, ..Self::default() }
    }

    /// Adds a field.
    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        self.fields.set(name, value);
        self
    }

    /// Sets the body.
    pub fn with_body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Makes it a request that gets no response.
    pub fn oneway(self) -> Self {
        Self { flags: self.flags | ONEWAY, ..self }
    }

    /// Makes it the response to `request`.
    #[inline]
    pub fn answering(self, request: &Self) -> Self {
        Self { flags: RESPONSE, opaque: request.opaque, is_binary: request.is_binary, ..self }
    }

    /// Its header alone, for what must remember who asked without keeping the read buffer alive.
    pub fn without_content(&self) -> Self {
        Self { remark: String::new(), fields: Fields::default(), body: Bytes::new(), ..*self }
    }

    /// Whether it is a response.
    pub fn is_response(&self) -> bool {
        self.flags & RESPONSE != 0
    }

    /// Whether it is a request that gets no response.
    pub fn is_oneway(&self) -> bool {
        self.flags & ONEWAY != 0
    }

    /// Takes the first frame out of `buffer`, if all of it is there.
    pub fn decode(buffer: &mut BytesMut) -> Result<Option<Self>, Malformed> {
        let Some(length) = frame_size(buffer).map(|size| size - 4) else { return Ok(None) };
        if !(4..=MAX_FRAME).contains(&length) {
            return Err(if buffer.starts_with(b"PRI ") {
                Malformed::Grpc
            } else {
                Malformed::Length(length)
            });
        }
        if buffer.len() < 4 + length {
            return Ok(None);
        }
        let mut frame = &buffer[4..4 + length];
        let encoding = frame.get_u8();
        let header_length = frame.get_uint(3) as usize;
        let header =
            frame.get(..header_length).ok_or_else(|| Malformed::Header("is longer than the frame".into()))?;
        let command = match encoding {
            _ if header_length > MAX_HEADER => {
                Err(Malformed::Header(format!("has {header_length} bytes, where {MAX_HEADER} may be")))
            }
            0 => Self::from_json(header),
            1 => Self::from_binary(header),
            other => Err(Malformed::Header(format!("has the unknown encoding {other}"))),
        }?;
        buffer.advance(8 + header_length);
        Ok(Some(command.with_body(buffer.split_to(length - 4 - header_length))))
    }

    fn from_json(header: &[u8]) -> Result<Self, Malformed> {
        swell::check_json(header).map_err(|problem| Malformed::Header(format!("is refused: {problem}")))?;
        let header: JsonHeader<Value, Fields> = serde_json::from_str(&text(header))
            .map_err(|error| Malformed::Header(format!("is not the JSON expected: {error}")))?;
        // Some clients write numbers and booleans bare.
        let text = |value| match value {
            Value::String(text) => Some(text),
            Value::Null => None,
            other => Some(other.to_string()),
        };
        let language = header.language.and_then(|named| lenient::variant(&named, &LANGUAGES));
        Ok(Self {
            language: language.unwrap_or("OTHER"),
            version: header.version,
            opaque: header.opaque,
            flags: header.flag,
            remark: header.remark.and_then(text).unwrap_or_default(),
            fields: header.ext_fields.unwrap_or_default(),
            ..Self::new(header.code)
        })
    }

    fn from_binary(mut header: &[u8]) -> Result<Self, Malformed> {
        let mut command = Self {
            code: header.try_get_i16()?.into(),
            language: LANGUAGES.get(usize::from(header.try_get_u8()?)).unwrap_or(&"OTHER"),
            version: header.try_get_i16()?.into(),
            opaque: header.try_get_i32()?,
            flags: header.try_get_i32()?,
            remark: text(take_sized(&mut header, 4)?).into(),
            is_binary: true,
            ..Self::default()
        };
        let mut fields = take_sized(&mut header, 4)?;
        while !fields.is_empty() {
            command.fields.push(&text(take_sized(&mut fields, 2)?), text(take_sized(&mut fields, 4)?));
        }
        Ok(command)
    }

    /// Appends its frame to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.encode_with(out, |_| {});
    }

    /// The same, with what `more_body` appends at the end of the body.
    pub(super) fn encode_with(&self, out: &mut Vec<u8>, more_body: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        out.reserve(USUAL_HEADER + self.body.len());
        out.put_u64(0);
        if self.is_binary {
            out.put_i16(self.code as i16);
            out.put_u8(LANGUAGES.iter().position(|&known| known == self.language).unwrap_or(0) as u8);
            out.put_i16(self.version as i16);
            out.put_i32(self.opaque);
            out.put_i32(self.flags);
            put_sized(out, 4, self.remark.as_bytes());
            out.put_u32(
                self.fields.iter().map(|(name, value)| 6 + name.len() + value.len()).sum::<usize>() as u32
            );
            for (name, value) in self.fields.iter() {
                put_sized(out, 2, name.as_bytes());
                put_sized(out, 4, value.as_bytes());
            }
        } else {
            let Self { code, version, opaque, flags: flag, .. } = *self;
            let language = Some(self.language);
            let remark = Some(&*self.remark).filter(|remark| !remark.is_empty());
            let header =
                JsonHeader { code, language, version, opaque, flag, remark, ext_fields: Some(&self.fields) };
            serde_json::to_writer(&mut *out, &header).expect("text and numbers are JSON");
        }
        let header_length = out.len() - start - 8;
        out.put_slice(&self.body);
        more_body(out);
        let length = out.len() - start - 4;
        let mut lengths = &mut out[start..];
        lengths.put_u32(length as u32);
        lengths.put_u32(u32::from(self.is_binary) << 24 | header_length as u32);
    }
}

/// The size of the frame that `start` begins, if enough of it is there to tell.
pub(super) fn frame_size(mut start: &[u8]) -> Option<usize> {
    start.try_get_u32().ok().map(|length| 4 + length as usize)
}

/// A C++ program may put any bytes in a key or a property. As on RocketMQ, those that are not UTF-8
/// are replaced.
pub(super) fn text(bytes: &[u8]) -> Cow<'_, str> {
    // The plain check is much the faster.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// Takes a length of `width` bytes from the front, and then that many bytes.
pub fn take_sized<'a>(bytes: &mut &'a [u8], width: usize) -> Result<&'a [u8], TryGetError> {
    let requested = bytes.try_get_uint(width)? as usize;
    bytes.split_off(..requested).ok_or(TryGetError { requested, available: bytes.len() })
}

/// The inverse of [`take_sized`].
pub fn put_sized(out: &mut Vec<u8>, width: usize, bytes: &[u8]) {
    out.put_uint(bytes.len() as u64, width);
    out.put_slice(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(is_binary: bool) -> (Command, Vec<u8>) {
        let command =
            Command { is_binary, opaque: -7, remark: "é\"".into(), language: "GO", ..Command::new(310) };
        let command = command.with("i", "TAGS\u{1}付\u{2}").with("e", -1).with_body("body").oneway();
        let mut frame = Vec::new();
        command.encode(&mut frame);
        (command, frame)
    }

    #[test]
    fn a_frame_survives_the_wire_however_it_is_cut_up() {
        for (command, frame) in [sample(false), sample(true)] {
            let mut buffer = BytesMut::new();
            let feed = |&byte: &u8| {
                buffer.put_u8(byte);
                Command::decode(&mut buffer).unwrap()
            };
            assert_eq!(
                frame.repeat(2).iter().filter_map(feed).collect::<Vec<_>>(),
                [command.clone(), command]
            );
        }
    }

    #[test]
    fn a_grpc_call_is_named_as_one() {
        assert!(matches!(Command::decode(&mut "PRI * HTTP/2.0".into()), Err(Malformed::Grpc)));
    }

    #[test]
    fn a_mangled_frame_is_decoded_or_refused() {
        let mut random = fastrand::Rng::with_seed(0);
        let mut refused = 0;
        for _ in 0..20_000 {
            let (_, mut frame) = sample(random.bool());
            (0..random.usize(1..4)).for_each(|_| *random.clone().choice(&mut frame).unwrap() = random.u8(..));
            refused += usize::from(Command::decode(&mut frame[..].into()).is_err());
        }
        assert!((2_000..19_000).contains(&refused), "{refused}");
    }
}
