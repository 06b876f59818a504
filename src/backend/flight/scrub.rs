//! Takes secrets and addresses out of an upstream's error text.

use std::net::{Ipv4Addr, SocketAddr};

const HIDDEN: &str = "[hidden]";
/// A shorter secret would match ordinary words.
const SHORTEST_SECRET: usize = 6;

/// Hides each of `secrets`, each of `hosts`, and whatever else has the form of an address.
pub fn scrub(text: &str, secrets: &[&str], hosts: &[&str]) -> String {
    let mut secrets: Vec<_> = secrets.iter().filter(|secret| secret.len() >= SHORTEST_SECRET).collect();
    // A ticket may hold the token.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let text = secrets.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN));
    let is_separator = |c: char| !(c.is_ascii_alphanumeric() || "._-:[]".contains(c));
    let hide = |piece: &str| {
        let word = piece.trim_end_matches(is_separator).trim_end_matches(['.', ':']);
        if is_address(word, hosts) { piece.replacen(word, HIDDEN, 1) } else { piece.to_owned() }
    };
    text.split_inclusive(is_separator).map(hide).collect()
}

fn is_address(word: &str, hosts: &[&str]) -> bool {
    let parts: Vec<_> = word.split([':', '[', ']']).filter(|part| !part.is_empty()).collect();
    let is_host = |part: &&str| part.parse::<Ipv4Addr>().is_ok() || hosts.iter().any(|h| h.eq_ignore_ascii_case(part));
    let has_port = |pair: &[&str]| {
        pair[0].starts_with(|c: char| c.is_ascii_alphabetic())
            && pair[1].parse::<u16>().is_ok_and(|port| port >= 1024)
            && word.contains(&pair.join(":"))
    };
    let without_scheme = word.find('[').map_or(word, |start| &word[start..]);
    parts.iter().any(is_host) || parts.windows(2).any(has_port) || without_scheme.parse::<SocketAddr>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::scrub;

    #[test]
    fn secrets_and_addresses_are_hidden() {
        for (text, expected) in [
            ("no context of the token [s3cr3t-t0ken]", "no context of the token [[hidden]]"),
            ("ticket s3cr3t-t0ken:query-7 is spent", "ticket [hidden] is spent"),
            ("backend 10.0.3.7:8060: gone.", "backend [hidden]: gone."),
            ("(10.0.3.7)[CANCELLED] host=10.0.3.8.", "([hidden])[CANCELLED] host=[hidden]."),
            ("at grpc://be-0.be.svc:8050/x", "at grpc://[hidden]/x"),
            ("ipv6:[fd00::7]:8050 refused", "[hidden] refused"),
            ("Frontend is down", "[hidden] is down"),
        ] {
            assert_eq!(scrub(text, &["s3cr3t-t0ken", "s3cr3t-t0ken:query-7"], &["frontend"]), expected);
        }
    }

    #[test]
    fn an_error_about_sql_is_left_alone() {
        let text = "line 1:15: no t.a::int in a[2000] at 12:30:45 of 1.2.3, «frontends», ab";
        assert_eq!(scrub(text, &["ab"], &["frontend"]), text);
    }
}
