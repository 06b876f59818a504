//! `flightgate user`.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};

use super::operate::remarks;
use super::{ConfigPath, client, output};
use crate::auth::mint_key;
use crate::config::edit::ConfigFile;
use crate::config::{Role, Secret};
use crate::proto::admin::{ReloadRequest, ReloadResponse, SetUserDisabledRequest};

#[derive(Args)]
pub struct User {
    #[command(flatten)]
    path: ConfigPath,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Add a user
    Add {
        name: String,
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        role: Role,
        /// A backend that the user may use; the first is the default. Not needed where there is only one
        #[arg(long = "backend", value_name = "NAME")]
        backends: Vec<String>,
        /// Give the user no password: it logs in with API keys alone
        #[arg(long, conflicts_with = "password_stdin")]
        no_password: bool,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Change a user's password
    Passwd {
        name: String,
        #[command(flatten)]
        password: NewPassword,
    },
    /// Remove a user
    Remove { name: String },
    /// List the users
    List,
    /// End a user's sessions and bar new ones, in the running gateway
    Disable { name: String },
    /// Let a disabled user log in again
    Enable { name: String },
    /// Make or revoke an API key
    #[command(subcommand)]
    Key(Key),
}

#[derive(Subcommand)]
enum Key {
    /// Make a key, and print it once
    Add {
        user: String,
        /// What to call the key, such as grafana
        name: String,
    },
    /// Revoke a key
    Revoke { user: String, name: String },
}

#[derive(Args)]
struct NewPassword {
    /// Read the new password from standard input, and do not ask
    #[arg(long)]
    password_stdin: bool,
}

impl NewPassword {
    fn set(&self, file: &mut ConfigFile, name: &str) -> Result<()> {
        // An unknown user is reported before anybody types a password.
        file.user_mut(name)?;
        file.set_password(name, &self.read(name)?)
    }

    fn read(&self, name: &str) -> Result<Secret> {
        if self.password_stdin {
            return Ok(Secret::from_file_text(&std::io::read_to_string(std::io::stdin())?));
        }
        let ask = |prompt: String| {
            rpassword::prompt_password(prompt).context("cannot ask for a password; use --password-stdin")
        };
        let password = ask(format!("New password for {name}: "))?;
        ensure!(password == ask("Again: ".into())?, "the passwords differ");
        Ok(password.into())
    }
}

impl User {
    pub async fn run(self) -> Result<()> {
        let path = &self.path.config;
        match self.command {
            Command::List => {
                let users = ConfigFile::open(path)?.users().into_iter();
                let rows = users.map(|user| [user.name, user.role, user.backends.join(", "), user.keys.join(", ")]);
                return output::table(&["USER", "ROLE", "BACKENDS", "KEYS"], rows);
            }
            Command::Disable { name } => return set_disabled(&name, true).await,
            Command::Enable { name } => return set_disabled(&name, false).await,
            Command::Add { name, role, backends, no_password, password } => {
                edit(path, |file| {
                    file.add_user(&name, role, &backends)?;
                    if no_password { file.keys_mut(&name).map(drop) } else { password.set(file, &name) }
                })?;
                output::line(format!("Added {name}, with the role {role}."))?;
            }
            Command::Passwd { name, password } => {
                edit(path, |file| password.set(file, &name))?;
                output::line(format!("Changed the password of {name}."))?;
            }
            Command::Remove { name } => {
                edit(path, |file| file.remove_user(&name))?;
                output::line(format!("Removed {name}."))?;
            }
            Command::Key(Key::Add { user, name }) => {
                let key = mint_key();
                edit(path, |file| file.add_key(&user, &name, &key))?;
                // The key stands alone on standard output, for a script to take.
                eprintln!("Made the key {name} for {user}. Keep it: the file holds only its digest.");
                output::line(key.expose())?;
            }
            Command::Key(Key::Revoke { user, name }) => {
                edit(path, |file| file.revoke_key(&user, &name))?;
                output::line(format!(
                    "Revoked the key {name} of {user}. Sessions with a token of their own go on; \
                     `flightgate kill --user` ends them."
                ))?;
            }
        }
        // The edit stands either way, so this is no failure.
        match reload().await {
            Ok(reply) if path.canonicalize().is_ok_and(|edited| edited == Path::new(&reply.file)) => {
                eprintln!("The gateway has reloaded {}.{}", reply.file, remarks(&reply));
            }
            Ok(reply) => eprintln!(
                "Not in force: the gateway uses another file. It read {} again, not {}.{}",
                reply.file,
                path.display(),
                remarks(&reply)
            ),
            Err(error) => eprintln!("Not in force until the gateway starts, or `flightgate reload` works: {error:#}"),
        }
        Ok(())
    }
}

fn edit(path: &Path, change: impl FnOnce(&mut ConfigFile) -> Result<()>) -> Result<()> {
    let mut file = ConfigFile::open(path)?;
    change(&mut file)?;
    file.save()
}

/// Asks for a password only if a gateway is there to take it, and a person to type it.
async fn reload() -> Result<ReloadResponse> {
    if client::password_from_environment().is_none() && !std::io::stdin().is_terminal() {
        client::connect_admin().await?;
        bail!("a gateway is running, but FLIGHTGATE_PASSWORD is not set");
    }
    client::call(async |admin| admin.reload(ReloadRequest {}).await).await
}

async fn set_disabled(name: &str, disabled: bool) -> Result<()> {
    let request = SetUserDisabledRequest { user: name.to_owned(), disabled };
    let ended = client::call(async |admin| admin.set_user_disabled(request).await).await?.sessions_ended;
    output::line(if disabled {
        format!("Disabled {name}. Sessions ended: {ended}.")
    } else {
        format!("Enabled {name}.")
    })
}
