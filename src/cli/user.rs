//! `flightgate user`.

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};

use super::{ConfigPath, output};
use crate::config::edit::ConfigFile;
use crate::config::{Role, Secret};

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
}

#[derive(Args)]
struct NewPassword {
    /// Read the new password from standard input, and do not ask
    #[arg(long)]
    password_stdin: bool,
}

impl NewPassword {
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
    pub fn run(self) -> Result<()> {
        let mut file = ConfigFile::open(&self.path.config)?;
        let done = match self.command {
            Command::List => {
                let rows = file.users().into_iter().map(|user| [user.name, user.role, user.backends.join(", ")]);
                return output::table(&["USER", "ROLE", "BACKENDS"], rows);
            }
            Command::Add { name, role, backends, password } => {
                file.add_user(&name, role, &backends)?;
                file.set_password(&name, &password.read(&name)?)?;
                format!("Added {name}, with the role {role}.")
            }
            Command::Passwd { name, password } => {
                file.user_mut(&name)?;
                file.set_password(&name, &password.read(&name)?)?;
                format!("Changed the password of {name}.")
            }
            Command::Remove { name } => {
                file.remove_user(&name)?;
                format!("Removed {name}.")
            }
        };
        file.save()?;
        output::line(done)
    }
}
