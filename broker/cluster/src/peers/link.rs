//! Opens a connection to another node, and sends messages over it.
//!
//! A connection must be dropped if a call on it is cancelled, as half of a message may have passed.

use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::wire::{Answer, Call, Hello, Welcome, answer, call};
use crate::host::{Host, Stream};

pub(crate) type Link = Box<dyn Stream>;

/// Well over the largest entry.
const LARGEST_MESSAGE: usize = 1 << 30;

pub(crate) fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a node has sent something that this release cannot read")
}

pub(crate) async fn within<T>(
    patience: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    tokio::time::timeout(patience, work).await?
}

pub(crate) async fn send(link: &mut (impl AsyncWrite + Unpin), message: &impl Message) -> io::Result<()> {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(size_of::<u32>() + length);
    bytes.put_u32(length as u32);
    message.encode_raw(&mut bytes);
    link.write_all(&bytes).await?;
    link.flush().await
}

pub(crate) async fn receive<T: Message + Default>(link: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let length = link.read_u32().await? as usize;
    if length > LARGEST_MESSAGE {
        return Err(malformed());
    }
    let mut bytes = Vec::with_capacity(length);
    if link.take(length as u64).read_to_end(&mut bytes).await? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    T::decode(Bytes::from(bytes)).map_err(|_| malformed())
}

pub(crate) async fn dial(host: &dyn Host, address: &str, hello: &Hello) -> io::Result<Link> {
    let mut link = host.connect(address).await?;
    send(&mut link, hello).await?;
    let Welcome { refusal } = receive(&mut link).await?;
    if refusal.is_empty() { Ok(link) } else { Err(io::Error::new(io::ErrorKind::ConnectionRefused, refusal)) }
}

/// Makes one call, on a connection of its own.
pub(crate) async fn call(
    host: &dyn Host,
    address: &str,
    hello: &Hello,
    call: call::Kind,
    patience: Duration,
) -> io::Result<answer::Kind> {
    let calling = async {
        let mut link = dial(host, address, hello).await?;
        send(&mut link, &Call { kind: Some(call) }).await?;
        receive::<Answer>(&mut link).await?.kind.ok_or_else(malformed)
    };
    within(patience, calling).await
}
