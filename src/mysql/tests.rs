use std::sync::Arc;
use std::time::Duration;

use arrow_array::types::Decimal256Type;
use arrow_array::*;
use arrow_buffer::i256;
use arrow_schema::DataType;
use bytes::BytesMut;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::cells;
use super::command::Command;
use super::login::Hello;
use super::packet::{self, Bounds, FULL_FRAME, Taken};
use super::parameters::Parameters;
use super::query::Local;
use super::rewrite::{Source, Target};
use crate::error::Result;
use crate::sql::Dialect;
use crate::sql::lexer::{Lexer, TokenKind};

const DIALECTS: &[Dialect] = &[Dialect::Duckdb, Dialect::Postgres, Dialect::Sqlite, Dialect::Mysql, Dialect::Spark];

/// Whatever opens or closes a string, a name or a comment in some dialect, and bytes that are not UTF-8.
const PIECES: &[&[u8]] = &[
    b"'",
    b"\"",
    b"`",
    b"\\",
    b"\0",
    b"\n",
    b"\r",
    b" ",
    b"-",
    b"--",
    b"#",
    b"/",
    b"*",
    b"/*",
    b"*/",
    b"/*!",
    b"$",
    b"$$",
    b"$a$",
    b"${",
    b"[",
    b"]",
    b";",
    b"?",
    b"%",
    b"_",
    b"e",
    b"r",
    b"x",
    b"n",
    b"b",
    b"U&",
    b"0x",
    b"0",
    b"61",
    b".",
    b"(",
    b")",
    b"@",
    b"AS",
    b"_binary",
    b"\xC2\xA0",
    b"\xBF",
    b"\xFF",
];

fn awkward(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(select(PIECES), 0..most).prop_map(|pieces| pieces.concat())
}

fn rewrite_as(sql: &[u8], target: Target) -> Result<Vec<String>> {
    let source = Source::new(sql);
    source.statements()?.iter().map(|tokens| Ok(source.rewrite(tokens, target)?.trim().to_owned())).collect()
}

fn rewrite(sql: impl AsRef<[u8]>, dialect: Dialect) -> Result<String> {
    Ok(rewrite_as(sql.as_ref(), Target { dialect, ansi_quotes: false, is_prepared: false })?.join("; "))
}

/// As drivers do it. Some double a quote, and some put a backslash before it.
fn escape(value: &[u8], quote: u8, doubles: bool) -> Vec<u8> {
    let escaped = value.iter().flat_map(|&byte| match byte {
        0 => b"\\0".to_vec(),
        b'\n' => b"\\n".to_vec(),
        _ if byte == quote && doubles => vec![quote, quote],
        b'\\' | b'\'' | b'"' => vec![b'\\', byte],
        _ => vec![byte],
    });
    [quote].into_iter().chain(escaped).chain([quote]).collect()
}

/// The value of a literal as the backend reads it, and whether it is binary.
fn read_back(literal: &str, dialect: Dialect) -> (Vec<u8>, bool) {
    let tokens: Vec<_> = Lexer::new(literal, dialect).collect();
    let string = tokens.iter().find(|token| token.kind == TokenKind::Text).unwrap().text;
    let (prefix, body) = string.strip_suffix('\'').unwrap().split_once('\'').unwrap();
    if prefix == "x" || literal.contains("pg_catalog.decode(") {
        return (hex::decode(body).unwrap(), tokens.len() == 1 || literal.starts_with("pg_catalog.decode("));
    }
    assert_eq!(tokens.len(), 1);
    let (mut value, mut rest) = (String::new(), body);
    let escapes = [("\\\\", '\\'), ("\\'", '\''), ("\\0", '\0'), ("\\u0000", '\0'), ("\\u007B", '{')];
    let escapes = escapes.iter().filter(|_| prefix == "E" || dialect.has_c_strings()).chain(&[("''", '\'')]);
    while let Some(first) = rest.chars().next() {
        let escape = escapes.clone().find(|(written, _)| rest.starts_with(written));
        value.push(escape.map_or(first, |(_, meant)| *meant));
        rest = &rest[escape.map_or(first.len_utf8(), |(written, _)| written.len())..];
    }
    (value.into(), false)
}

fn bounds(size: usize) -> Bounds {
    Bounds { size, setting: "max_message_size", patience: Duration::MAX, is_exact: false }
}

fn as_text(array: impl Array + 'static) -> Vec<String> {
    let (rows, cells) = (array.len(), cells::text(&(Arc::new(array) as _)).unwrap());
    let cell = |row| {
        let mut out = Vec::new();
        cells(row, &mut out);
        String::from_utf8(out).unwrap()
    };
    (0..rows).map(cell).collect()
}

proptest! {
    #![proptest_config(crate::seeded(4000))]

    #[test]
    fn an_escaped_value_arrives_exactly_or_is_refused(
        value in awkward(8), quote in select(&b"'\""[..]), doubles: bool, is_binary: bool, dialect in select(DIALECTS),
    ) {
        let introducer: &[u8] = if is_binary { b"_binary" } else { b"" };
        match rewrite([introducer, &escape(&value, quote, doubles)].concat(), dialect) {
            Ok(literal) => {
                prop_assert!(!literal.contains('\0'));
                prop_assert_eq!(read_back(&literal, dialect), (value, is_binary));
            }
            Err(_) => prop_assert!(!is_binary && str::from_utf8(&value).is_err()),
        }
    }

    /// Whatever stands around a value, the backend reads it as one string if MySQL does.
    #[test]
    fn a_value_never_becomes_sql(
        before in awkward(4), value in awkward(4), after in awkward(4), dialect in select(DIALECTS),
    ) {
        let mut value = [b"<", &value[..], b">"].concat();
        value.retain(|byte| *byte != 0);
        let (value, escaped) = (String::from_utf8_lossy(&value), |value: &str| escape(value.as_bytes(), b'\'', false));
        let sql = [b"SELECT ", &before[..], &escaped(&value), &after].concat();
        let source = Source::new(&sql);
        let Ok(statements) = source.statements() else { return Ok(()) };
        let is_value = |token: &crate::sql::lexer::Token| token.text.as_bytes() == escaped(&value);
        for tokens in statements.iter().filter(|tokens| tokens.iter().any(is_value)) {
            let target = Target { dialect, ansi_quotes: false, is_prepared: true };
            let Ok(written) = source.rewrite(tokens, target) else { continue };
            let mut outside = Lexer::new(&written, dialect).filter(|token| token.kind != TokenKind::Text);
            prop_assert!(!outside.any(|token| token.text.contains(['<', '>'])), "{}", written);
            // Nothing was left open, and nothing became a comment.
            let ended = written + ";";
            let seen: Vec<_> = Lexer::new(&ended, dialect).map(|token| token.text).collect();
            prop_assert_eq!(seen.concat().replace([' ', '\n', '\r'], ""), ended.replace([' ', '\n', '\r'], ""));
            prop_assert_eq!(seen.last(), Some(&";"));
        }
    }

    #[test]
    fn no_sql_makes_the_door_panic(
        verb in select(&["", "SET ", "SELECT @@", "SHOW TABLES LIKE ", "DESC "][..]),
        rest in awkward(8),
        ansi_quotes: bool,
    ) {
        let sql = [verb.as_bytes(), &rest].concat();
        rewrite_as(&sql, Target { dialect: Dialect::Duckdb, ansi_quotes, is_prepared: false }).ok();
        Source::new(&sql).statements().iter().flatten().for_each(|tokens| drop(Local::parse(tokens)));
    }

    #[test]
    fn no_bytes_make_a_parser_panic(
        bytes in vec(prop_oneof![0_u8..32, 0xF0_u8.., any::<u8>()], 0..96), count in 0_usize..4,
    ) {
        packet::take(&mut bytes[..].into(), &mut 0, &bounds(64)).ok();
        Command::parse(&bytes).ok();
        Hello::parse(&bytes, b"nonce").ok();
        Parameters::new(vec![DataType::Null; count]).read(&bytes).ok();
    }

    #[test]
    fn packets_are_the_same_however_their_bytes_arrive(
        packets in vec(vec(any::<u8>(), 0..20), 1..4), step in 1_usize..9, first: u8,
    ) {
        let (mut wire, mut sent, mut received) = (Vec::new(), first, first);
        packets.iter().for_each(|payload| packet::put(&mut wire, &mut sent, |out| out.extend(payload)));
        let (mut buffer, mut taken) = (BytesMut::new(), Vec::new());
        for piece in wire.chunks(step) {
            buffer.extend_from_slice(piece);
            while let Taken::Packet(packet) = packet::take(&mut buffer, &mut received, &bounds(20)).unwrap() {
                taken.push(packet.to_vec());
            }
        }
        prop_assert_eq!((taken, received), (packets, sent));
    }

    #[test]
    fn decimals_and_timestamps_are_written_as_arrow_writes_them(number: i64, shift in 0_u32..64, scale in -3_i8..30) {
        let number: i64 = (number >> shift) | 1;
        let arrow = |array: &dyn Array| arrow_cast::display::array_value_to_string(array, 0).unwrap();
        let decimals = PrimitiveArray::<Decimal256Type>::from(vec![i256::from(number)]);
        let decimals = decimals.with_precision_and_scale(40, scale).unwrap();
        prop_assert_eq!(as_text(decimals.clone()), [arrow(&decimals)]);
        let moments = TimestampNanosecondArray::from(vec![number]);
        prop_assert_eq!(as_text(moments.clone()), [arrow(&moments).replace('T', " ")]);
    }
}

#[test]
fn a_packet_of_several_frames_is_joined() {
    for (size, frames) in [(FULL_FRAME - 1, 1), (FULL_FRAME, 2), (2 * FULL_FRAME + 5, 3)] {
        let payload = &b"0123456".repeat(size / 7 + 1)[..size];
        let (mut wire, mut sent, mut received) = (Vec::new(), 255, 255);
        packet::put(&mut wire, &mut sent, |out| out.extend_from_slice(payload));
        assert_eq!(wire.len(), size + 4 * frames);
        let taken = packet::take(&mut wire[..].into(), &mut received, &bounds(size)).unwrap();
        assert!(taken == Taken::Packet(payload.into()) && received == sent);
        assert_eq!(packet::take(&mut wire[..].into(), &mut 255, &bounds(size - 1)).unwrap_err().code, 1153);
    }
}

#[test]
fn what_the_dialects_read_differently_is_written_apart() {
    for (sql, written) in [
        ("SELECT 1--1", "SELECT 1- -1"),
        ("SELECT 1 /* /* */ + 2 # ' \r 3\n -- 4", "SELECT 1 + 2"),
        ("SELECT /*!40101 1 */ + 2", "SELECT 1 + 2"),
        (r"SELECT e'\\'", r"SELECT e '\'"),
        (r#"SELECT "a" 'b' AS "c", `d``"`"#, r#"SELECT 'ab' AS "c", "d`""""#),
        ("SELECT 0x161, X'', _binary 0x61, _utf8mb4 x'61', N'a', 0b10", "SELECT x'0161', x'', x'61', 'a', 'a', b'10'"),
        (r"SELECT '\%\_\q\Z'", "SELECT '\\%\\_q\x1A'"),
        ("SELECT a$b$;; SELECT ';'", r#"SELECT "a$b$"; SELECT ';'"#),
    ] {
        assert_eq!(rewrite(sql, Dialect::Duckdb).unwrap(), written);
    }
    assert_eq!(rewrite("'${a}'", Dialect::Spark).unwrap(), r"'$\u007Ba}'");
}

#[test]
fn what_cannot_be_written_safely_is_refused() {
    for sql in ["", "'a", r"'a\'", "`a", "1 /* a", "$$a$$", "$a$ 'b' $a$", "x'6'", "0xg", "b'2'", "1 \0", "`\0`"] {
        assert!(rewrite(sql, Dialect::Postgres).is_err(), "{sql}");
    }
    assert!(rewrite("['a]']", Dialect::Sqlite).is_err());
    assert!(rewrite(b"`\xFF`", Dialect::Duckdb).is_err());
}

#[test]
fn only_a_prepared_statements_placeholders_are_numbered_for_postgres() {
    let target = Target { dialect: Dialect::Postgres, ansi_quotes: false, is_prepared: true };
    assert_eq!(rewrite_as(b"?,'?',?", target).unwrap(), ["$1 , '?', $2"]);
    assert_eq!(rewrite("a ? 'b'", Dialect::Postgres).unwrap(), "a ? 'b'");
}

#[test]
fn types_that_duckdb_never_gives_lose_nothing() {
    assert_eq!(as_text(DurationSecondArray::from(vec![i64::MIN])), ["-9223372036854775808 secs"]);
    assert_eq!(as_text(DurationMillisecondArray::from(vec![-5])), ["-0.005 secs"]);
    assert_eq!(as_text(Date64Array::from(vec![-86_400_000])), ["1969-12-31"]);
    assert_eq!(as_text(Time32SecondArray::from(vec![3661])), ["01:01:01"]);
    assert_eq!(as_text(IntervalYearMonthArray::from(vec![14])), ["1 years 2 mons"]);
    assert_eq!(as_text(FixedSizeBinaryArray::try_from_iter([b"ab"].into_iter()).unwrap()), ["ab"]);
}
