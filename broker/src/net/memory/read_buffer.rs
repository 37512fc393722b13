//! A buffer for a protocol of frames. It is as large as the traffic needs, and empty on a quiet connection.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::BytesMut;
use tokio::io::AsyncRead;
use tokio_util::io::poll_read_buf;

use super::inflow::Inflow;

/// A read has room for twice the last, within these.
const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 128 << 10;

pub(crate) struct ReadBuffer {
    pub bytes: BytesMut,
    inflow: Inflow,
    /// The size of the allocation behind `bytes`, all of which lives as long as any part of it.
    allocated: usize,
    /// The size of the unfinished frame at the front, if that is known.
    frame: usize,
    last_read: usize,
}

impl ReadBuffer {
    pub fn new(inflow: Inflow) -> Self {
        Self { bytes: BytesMut::new(), inflow, allocated: 0, frame: 0, last_read: 0 }
    }

    /// Lets go of the frames that were taken out. `frame` is the size of the one that has begun,
    /// and `elsewhere` is what the listener holds outside of this buffer.
    pub fn settle(&mut self, frame: usize, elsewhere: usize) {
        if self.allocated > 2 * LARGEST_READ && self.allocated != frame {
            self.move_to(self.bytes.len());
        }
        self.frame = frame;
        self.inflow.keep(self.bytes.len().max(frame) + elsewhere);
    }

    /// Whether the last read was so large that the client has probably sent more by now.
    pub fn is_behind(&self) -> bool {
        self.last_read >= LARGEST_READ
    }

    /// Gives how many bytes it has read, which is zero at the end. Cancelling it loses nothing.
    pub async fn read(&mut self, reader: &mut (impl AsyncRead + Unpin)) -> io::Result<usize> {
        poll_fn(|context| self.poll_read(context, reader)).await
    }

    fn poll_read(
        &mut self,
        context: &mut Context,
        reader: &mut (impl AsyncRead + Unpin),
    ) -> Poll<io::Result<usize>> {
        let length = self.bytes.len();
        if self.frame > LARGEST_READ && self.frame > length && self.inflow.poll_granted(context)?.is_ready() {
            if self.bytes.capacity() < self.frame {
                self.move_to(self.frame);
            }
        } else {
            let room = usize::clamp(2 * self.last_read, SMALLEST_READ, LARGEST_READ);
            if !self.bytes.try_reclaim(room) {
                self.move_to(length + room);
            }
        }
        let read = poll_read_buf(Pin::new(reader), context, &mut self.bytes)?;
        match read {
            Poll::Ready(bytes) => self.last_read = bytes,
            Poll::Pending if self.allocated > 4 * length.max(self.frame) => self.move_to(length),
            Poll::Pending => {}
        }
        read.map(Ok)
    }

    fn move_to(&mut self, capacity: usize) {
        let mut moved = BytesMut::with_capacity(capacity);
        moved.extend_from_slice(&self.bytes);
        self.bytes = moved;
        self.allocated = capacity;
    }
}

impl Drop for ReadBuffer {
    fn drop(&mut self) {
        self.inflow.keep(0);
    }
}
