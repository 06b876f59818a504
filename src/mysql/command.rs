//! What a client asks for, once it has logged in.

use mysql_common::io::ParseBuf;

use super::reply::{Fault, Reply};

#[derive(Debug, PartialEq)]
pub enum Command<'a> {
    Quit,
    Use(&'a str),
    /// Its binary literals need not be UTF-8.
    Query(&'a [u8]),
    FieldList(&'a str),
    Statistics,
    Ping,
    Prepare(&'a [u8]),
    /// Only the prepared statement knows how to read `parameters`.
    Execute {
        id: u32,
        parameters: &'a [u8],
    },
    Fetch,
    LongData {
        id: u32,
        parameter: u16,
        data: &'a [u8],
    },
    CloseStatement(u32),
    ResetStatement(u32),
    TakeScripts(bool),
    Reset,
    Unknown(u8),
}

impl<'a> Command<'a> {
    pub fn parse(packet: &'a [u8]) -> Reply<Self> {
        Self::read(ParseBuf(packet)).ok_or_else(Fault::malformed)
    }

    fn read(mut packet: ParseBuf<'a>) -> Option<Self> {
        Some(match packet.checked_eat_u8()? {
            0x01 => Self::Quit,
            0x02 => Self::Use(str::from_utf8(packet.0).ok()?),
            0x03 => Self::Query(packet.0),
            0x04 => Self::FieldList(str::from_utf8(packet.eat_null_str()).ok()?),
            0x09 => Self::Statistics,
            0x0E => Self::Ping,
            0x16 => Self::Prepare(packet.0),
            // The five bytes are a count that is always one, and a wish for a cursor, which a server may decline.
            0x17 => Self::Execute { id: packet.checked_eat_u32_le()?, parameters: packet.0.get(5..)? },
            0x18 => {
                let (id, parameter) = (packet.checked_eat_u32_le()?, packet.checked_eat_u16_le()?);
                Self::LongData { id, parameter, data: packet.0 }
            }
            0x19 => Self::CloseStatement(packet.checked_eat_u32_le()?),
            0x1A => Self::ResetStatement(packet.checked_eat_u32_le()?),
            0x1B => Self::TakeScripts(packet.checked_eat_u16_le()? == 0),
            0x1C => Self::Fetch,
            0x1F => Self::Reset,
            code => Self::Unknown(code),
        })
    }
}
