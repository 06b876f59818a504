//! Holds `docs/configuration.md` to the real settings.

use std::collections::BTreeSet;
use std::fmt::Debug;

use serde::de::DeserializeOwned;

use super::backend::UpstreamConfig;
use super::*;

struct Setting {
    key: &'static str,
    /// Where the manual gives it as TOML.
    default: Option<&'static str>,
    reloads: bool,
}

fn documented(heading: &str) -> Vec<Setting> {
    let manual = include_str!("../../docs/configuration.md");
    let (_, section) = manual.split_once(&format!("# {heading}\n")).expect(heading);
    let rows = section.lines().take_while(|line| !line.starts_with('#')).filter(|line| line.starts_with("| `"));
    let code = |cell: &'static str| cell.strip_prefix('`')?.strip_suffix('`');
    let setting = |row: &'static str| match row.split('|').map(str::trim).collect::<Vec<_>>()[..] {
        ["", key, unit, default, reloads @ ("yes" | "no"), _, ""] if !unit.is_empty() && !default.is_empty() => {
            Setting { key: code(key).unwrap(), default: code(default), reloads: reloads == "yes" }
        }
        _ => panic!("this row lacks a unit, a default or whether it reloads: {row}"),
    };
    rows.map(setting).collect()
}

/// serde lists a table's keys when it refuses an unknown one.
fn keys<T: DeserializeOwned + Debug>() -> BTreeSet<String> {
    let error = toml::from_str::<T>("unknown = 1").unwrap_err();
    error.message().split('`').skip(3).step_by(2).map(str::to_owned).collect()
}

#[test]
fn the_manual_lists_every_setting_and_no_other() {
    let tables = ["listen", "tls", "oidc", "limits", "log", "users", "backends"];
    let owned = |keys: &[&str]| keys.iter().map(|key| (*key).to_owned()).collect::<BTreeSet<_>>();
    for (heading, real) in [
        ("Top level", &keys::<Config>() - &owned(&tables)),
        ("listen", keys::<Listen>()),
        ("tls", keys::<TlsConfig>()),
        ("oidc", keys::<OidcConfig>()),
        ("limits", keys::<Limits>()),
        ("log", keys::<Log>()),
        ("users", keys::<UserConfig>()),
        ("backends", &owned(BackendConfig::COMMON_KEYS) | &owned(&["kind"])),
        ("duckdb", keys::<DuckdbConfig>()),
        ("upstreams", &keys::<UpstreamConfig>() | &keys::<Account>()),
        ("flight", keys::<FlightConfig>()),
        ("adbc", keys::<AdbcConfig>()),
    ] {
        let listed: Vec<_> = documented(heading).iter().map(|setting| setting.key).collect();
        assert_eq!(owned(&listed), real, "{heading}");
    }
}

#[test]
fn each_default_in_the_manual_is_the_real_one() {
    fn check<T: DeserializeOwned + PartialEq + Debug>(heading: &str, required: &str) {
        let defaults = documented(heading)
            .into_iter()
            .filter_map(|setting| Some(format!("{} = {}\n", setting.key, setting.default?)));
        let spelled_out = toml::from_str::<T>(&format!("{required}\n{}", defaults.collect::<String>()));
        assert_eq!(spelled_out.unwrap(), toml::from_str::<T>(required).unwrap());
    }
    check::<Listen>("listen", "");
    check::<Limits>("limits", "");
    check::<Log>("log", "");
    check::<UserConfig>("users", "");
    check::<DuckdbConfig>("duckdb", "path = 'a'");
    check::<UpstreamConfig>("upstreams", "");
    check::<FlightConfig>("flight", "urls = []");
}

#[test]
fn the_manual_knows_which_settings_need_a_restart() {
    let changed =
        "state_directory = 'a'\nlisten = { flight = '127.0.0.1:1', admin = '127.0.0.1:2', mysql = '127.0.0.1:3' }
                   log = { format = 'json', level = 'warn', audit_file = 'b' }
                   limits = { max_memory = '1GB' }";
    let real = toml::from_str::<Config>(changed).unwrap().keep_fixed(&Config::default());
    let listed =
        [("Top level", ""), ("listen", "listen."), ("log", "log."), ("limits", "limits.")].map(|(heading, prefix)| {
            documented(heading)
                .into_iter()
                .filter(|setting| !setting.reloads)
                .map(move |setting| format!("{prefix}{}", setting.key))
        });
    assert_eq!(listed.into_iter().flatten().collect::<BTreeSet<_>>(), real.into_iter().map(str::to_owned).collect());
}
