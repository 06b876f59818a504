//! The real binary as a child process.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use arrow_flight::sql::client::FlightSqlServiceClient;
use serde_json::Value;
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

pub type Client = FlightSqlServiceClient<Channel>;

pub const PASSWORD: &str = "opens-sesame";
const BINARY: &str = env!("CARGO_BIN_EXE_flightgate");

pub struct Gateway {
    process: Child,
    pub url: String,
    admin: String,
    _folder: TempDir,
}

impl Gateway {
    /// Serves one backend with these settings, to the admins `ana` and `bob`.
    pub fn start(backend: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let users =
            ["ana", "bob"].map(|name| format!("users.{name} = {{ password = '{PASSWORD}', role = 'admin' }}\n"));
        let listen = "listen = { flight = '127.0.0.1:0', admin = '127.0.0.1:0' }\nlog.level = 'warn'";
        let config = format!("{listen}\n{}[backends.only]\n{backend}", users.concat());
        std::fs::write(folder.path().join("flightgate.toml"), config).unwrap();
        let mut process =
            Command::new(BINARY).arg("serve").current_dir(&folder).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap);
        let banner: Vec<_> = lines.take_while(|line| line != "Ready.").collect();
        let address = |door| banner.iter().find_map(|line| line.strip_prefix(door)).unwrap().trim().to_owned();
        Self { process, url: address("Flight SQL"), admin: address("Admin"), _folder: folder }
    }

    pub async fn log_in(&self, user: &str) -> Client {
        let endpoint = Endpoint::new(self.url.replace("grpc://", "http://")).unwrap();
        let mut client = Client::new(endpoint.connect().await.unwrap());
        client.handshake(user, PASSWORD).await.unwrap();
        client
    }

    /// Teardown may outlast the call that began it, so this waits for it.
    pub async fn assert_nothing_held(&self) {
        let deadline = Instant::now() + Duration::from_secs(10);
        let login = [("FLIGHTGATE_ADMIN", &*self.admin), ("FLIGHTGATE_USER", "ana"), ("FLIGHTGATE_PASSWORD", PASSWORD)];
        loop {
            let status = Command::new(BINARY).args(["status", "--json"]).envs(login).output().unwrap().stdout;
            let held = &serde_json::from_slice::<Value>(&status).unwrap()["held"];
            if held.as_object().unwrap().values().all(|count| count == 0) {
                return;
            }
            assert!(Instant::now() < deadline, "{held}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}
