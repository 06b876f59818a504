//! Packets: each is frames of a three-byte length, a sequence number and that many bytes. A full frame is not the last.

use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::reply::{Fault, Reply};
use crate::config::Limits;
use crate::net::tls::Stream;

const HEADER: usize = 4;
pub const FULL_FRAME: usize = 0xFF_FFFF;
/// What an idle connection keeps of each buffer.
const SMALL_BUFFER: usize = 1 << 10;
/// The most that is read at once, and ahead of the command that is being answered.
const READ_AHEAD: usize = 256 << 10;

/// What a client's packet must keep to.
pub struct Bounds {
    pub size: usize,
    /// The name of the setting behind `size`.
    pub setting: &'static str,
    /// How long it may stall part-way.
    pub patience: Duration,
    /// Whether bytes after the packet must stay unread, since they may be a TLS handshake.
    pub is_exact: bool,
}

impl Bounds {
    pub fn of_login(limits: &Limits) -> Self {
        let size = limits.max_header_size.as_u64().try_into().unwrap_or(usize::MAX);
        Self { size, setting: "max_header_size", is_exact: true, ..Self::of_commands(limits) }
    }

    pub fn of_commands(limits: &Limits) -> Self {
        let size = limits.max_message_size.as_u64().try_into().unwrap_or(usize::MAX);
        Self { size, setting: "max_message_size", patience: limits.login_timeout.duration(), is_exact: false }
    }
}

#[derive(Debug, PartialEq)]
pub enum Taken {
    Packet(BytesMut),
    /// At least this many bytes are still to come.
    Missing(usize),
}

/// Takes the first packet out of `buffer`, if it is all there. `sequence` becomes the reply's first number.
pub fn take(buffer: &mut BytesMut, sequence: &mut u8, bounds: &Bounds) -> Reply<Taken> {
    let (mut frames, mut size) = (0, 0);
    loop {
        let start = frames * HEADER + size;
        let Some(&[low, middle, high, number]) = buffer.get(start..start + HEADER) else {
            return Ok(Taken::Missing(start + HEADER - buffer.len()));
        };
        let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let expected = sequence.wrapping_add(frames as u8);
        (frames, size) = (frames + 1, size + length);
        if number != expected || size > bounds.size {
            *sequence = number.wrapping_add(1);
            return Err(if number == expected { Fault::oversized(bounds) } else { Fault::out_of_order() });
        }
        if length < FULL_FRAME {
            break;
        }
    }
    if let Some(missing @ 1..) = (frames * HEADER + size).checked_sub(buffer.len()) {
        return Ok(Taken::Missing(missing));
    }
    *sequence = sequence.wrapping_add(frames as u8);
    let mut packet = buffer.split_to(frames * HEADER + size);
    packet.advance(HEADER);
    for frame in 1..frames {
        let (start, end) = (frame * FULL_FRAME, size.min((frame + 1) * FULL_FRAME));
        packet.copy_within(start + frame * HEADER..end + frame * HEADER, start);
    }
    packet.truncate(size);
    Ok(Taken::Packet(packet))
}

/// Appends the packet that `write` fills.
#[inline]
pub fn put(buffer: &mut Vec<u8>, sequence: &mut u8, write: impl FnOnce(&mut Vec<u8>)) {
    let mut header = |length: usize| {
        let number = std::mem::replace(sequence, sequence.wrapping_add(1));
        (length as u32 | u32::from(number) << 24).to_le_bytes()
    };
    let start = buffer.len();
    buffer.extend_from_slice(&[0; HEADER]);
    write(buffer);
    let size = buffer.len() - start - HEADER;
    buffer[start..start + HEADER].copy_from_slice(&header(size.min(FULL_FRAME)));
    if size >= FULL_FRAME {
        let rest = buffer.split_off(start + HEADER + FULL_FRAME);
        let (full, last) = rest.as_chunks::<FULL_FRAME>();
        for frame in full.iter().map(|frame| frame.as_slice()).chain([last]) {
            buffer.extend_from_slice(&header(frame.len()));
            buffer.extend_from_slice(frame);
        }
    }
}

pub fn split(stream: Stream) -> (Input, Output) {
    let (reader, writer) = tokio::io::split(stream);
    (
        Input { reader, buffer: BytesMut::new() },
        Output { writer, buffer: Vec::new(), sent: 0, sequence: 0, deprecates_eof: false },
    )
}

pub fn join(input: Input, output: Output) -> Stream {
    input.reader.unsplit(output.writer)
}

pub struct Input {
    reader: ReadHalf<Stream>,
    buffer: BytesMut,
}

impl Input {
    /// Gives nothing if the client has left between packets.
    pub async fn read(&mut self, sequence: &mut u8, bounds: &Bounds) -> Reply<Option<BytesMut>> {
        loop {
            let missing = match take(&mut self.buffer, sequence, bounds)? {
                Taken::Missing(missing) => missing,
                Taken::Packet(packet) => {
                    if packet.len() > SMALL_BUFFER {
                        self.buffer = self.buffer[..].into();
                    }
                    return Ok(Some(packet));
                }
            };
            let is_started = !self.buffer.is_empty();
            // Memory follows the bytes that have come, not the length that a header claims.
            let more = self.fill(if bounds.is_exact { missing } else { missing.clamp(SMALL_BUFFER, READ_AHEAD) });
            if !is_started {
                if !more.await {
                    return Ok(None);
                }
            } else if tokio::time::timeout(bounds.patience, more).await != Ok(true) {
                *sequence = sequence.wrapping_add(1);
                return Err(Fault::truncated());
            }
        }
    }

    /// Returns when the client has left. What it sends meanwhile is kept for `read`.
    pub async fn closed(&mut self) {
        while self.buffer.len() < READ_AHEAD {
            if !self.fill(SMALL_BUFFER).await {
                return;
            }
        }
        std::future::pending().await
    }

    pub async fn discard(&mut self) {
        tokio::io::copy(&mut self.reader, &mut tokio::io::sink()).await.ok();
    }

    /// Returns whether the client is still there.
    async fn fill(&mut self, most: usize) -> bool {
        self.buffer.reserve(most);
        matches!(self.reader.read_buf(&mut (&mut self.buffer).limit(most)).await, Ok(1..))
    }
}

/// Gathers whole packets, so an error can follow at any point, even after a flush that was dropped part-way.
pub struct Output {
    writer: WriteHalf<Stream>,
    buffer: Vec<u8>,
    sent: usize,
    pub sequence: u8,
    /// Whether no packet ends a list of columns, and an OK packet ends the rows.
    pub deprecates_eof: bool,
}

impl Output {
    #[inline]
    pub fn packet(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        put(&mut self.buffer, &mut self.sequence, write);
    }

    /// Whether enough is gathered for a write to be worth its cost.
    pub fn is_full(&self) -> bool {
        self.buffer.len() >= 128 << 10
    }

    pub async fn flush(&mut self) -> Reply<()> {
        while self.sent < self.buffer.len() {
            let written = self.writer.write(&self.buffer[self.sent..]).await;
            self.sent += written.ok().filter(|written| *written > 0).ok_or_else(Fault::disconnected)?;
        }
        self.buffer.clear();
        self.sent = 0;
        self.writer.flush().await.map_err(|_| Fault::disconnected())
    }

    pub async fn end_reply(&mut self) -> Reply<()> {
        self.flush().await?;
        self.buffer.shrink_to(SMALL_BUFFER);
        Ok(())
    }

    pub async fn finish(&mut self) -> Reply<()> {
        self.flush().await?;
        self.writer.shutdown().await.map_err(|_| Fault::disconnected())
    }
}
