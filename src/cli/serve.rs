//! `flightgate serve`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::{ConfigPath, client, output};
use crate::config::{Config, Listen, Secret, data, starter};
use crate::server::{self, Addresses};
use crate::session::random_text;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    path: ConfigPath,
    /// Serve sample tables from memory, and write nothing
    #[arg(long, conflicts_with = "config")]
    demo: bool,
    /// Serve a folder's Parquet and CSV files as read-only tables, with no configuration
    #[arg(long, value_name = "PATH", conflicts_with_all = ["config", "demo"])]
    data: Option<PathBuf>,
}

/// What a newcomer needs for a first query.
struct Welcome {
    /// Set if it was made up here. One that the user chose is never printed.
    password: Option<Secret>,
    sql: &'static str,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let file = &self.path.config;
        let chosen = client::password_from_environment();
        let password = chosen.clone().unwrap_or_else(|| random_text().into());
        let welcome = |sql| Some(Welcome { password: chosen.is_none().then(|| password.clone()), sql });
        let (config, welcome) = if self.demo {
            (starter::demo(&password)?, welcome("SELECT * FROM flights LIMIT 3"))
        } else if let Some(path) = &self.data {
            let tables = data::tables(path)?;
            let rows = tables.iter().map(|table| [table.name.clone(), table.file.display().to_string()]);
            output::table(&["TABLE", "FILE"], rows)?;
            output::line("")?;
            (starter::data(&tables, &password)?, welcome("SHOW TABLES"))
        } else if file.exists() {
            (Config::load(file)?, None)
        } else {
            starter::write(file, &password)?;
            output::line(format!("Wrote {}, with the user {}.", file.display(), starter::USER))?;
            // Said now, since the start can still fail and the file keeps only a hash.
            if chosen.is_none() {
                output::line(format!("Its password is {}. Keep it: no later start shows it.\n", password.expose()))?;
            }
            (Config::load(file)?, welcome("SELECT 42 AS answer"))
        };
        // So that paths in SQL start where those in the configuration do.
        std::env::set_current_dir(&config.folder)?;
        let served = server::run(config, |addresses| drop(output::line(banner(addresses, welcome)))).await;
        if self.data.is_some() { served.map_err(data::explain) } else { served }
    }
}

fn banner(Addresses { flight, admin, mysql, has_tls }: &Addresses, welcome: Option<Welcome>) -> String {
    let (grpc, http) = if *has_tls { ("grpc+tls", "https") } else { ("grpc", "http") };
    let mut text = format!("Flight SQL  {grpc}://{flight}\nAdmin       {http}://{admin}\n");
    text.extend(mysql.map(|mysql| format!("MySQL       mysql://{mysql}\n")));
    if let Some(Welcome { password, sql }) = welcome {
        let user = starter::USER;
        let password = password.as_ref().map(Secret::expose);
        let in_python =
            password.map_or("os.environ[\"FLIGHTGATE_PASSWORD\"]".into(), |password| format!("\"{password}\""));
        let in_shell = password.map_or(String::new(), |password| format!("FLIGHTGATE_PASSWORD={password} "));
        let in_url = password.unwrap_or("$FLIGHTGATE_PASSWORD");
        let program = std::env::args().next().unwrap_or_default();
        let unless_default = |is_default: bool, setting| if is_default && !has_tls { String::new() } else { setting };
        let at = unless_default(*admin == Listen::default().admin, format!("FLIGHTGATE_ADMIN={http}://{admin} "));
        let url = unless_default(*flight == Listen::default().flight, format!("FLIGHTGATE_URL={grpc}://{flight} "));
        text += &format!(
            "\nADBC, in Python (pip install adbc-driver-flightsql pyarrow):\n  \
             import os, adbc_driver_flightsql.dbapi as adbc; \
             db = adbc.connect(\"{grpc}://{flight}\", db_kwargs={{\"username\": \"{user}\", \"password\": {in_python}}}); \
             cursor = db.cursor(); cursor.execute(\"{sql}\"); print(cursor.fetchall())\n\
             \nJDBC:\n  jdbc:arrow-flight-sql://{flight}/?useEncryption={has_tls}&user={user}&password={in_url}\n\
             \nA SQL shell:\n  {url}{in_shell}{program} sql\n\
             \nTo list the sessions (then `kill ID` ends one):\n  {at}{in_shell}{program} sessions\n\n"
        );
    }
    text + "Ready."
}
