//! Compiles `proto/`, and finds DuckDB's prebuilt library.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use prost::Message;
use sha2::{Digest, Sha256};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// DuckDB publishes its library inside the npm packages `@duckdb/node-bindings-*`.
/// It must be the one that duckdb-neo was made for: even a patch release changes the C API's signatures.
const DUCKDB_VERSION: &str = "2.0.0-r.1";

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=proto");
    println!("cargo::rerun-if-env-changed=DUCKDB_LIB_DIR");
    compile_protos()?;
    if env::var_os("CARGO_FEATURE_BUNDLED").is_none()
        && let Err(cause) = link_duckdb()
    {
        println!(
            "cargo::error=cannot get DuckDB's library {DUCKDB_VERSION}: {cause}. Install npm, or set DUCKDB_LIB_DIR to a folder that \
             holds that library, or compile DuckDB in with `--features bundled` (about an hour)."
        );
    }
    Ok(())
}

fn compile_protos() -> Result<()> {
    let admin = protox::compile(["flightgate/admin/v1/admin.proto"], ["proto"])?;
    fs::write(Path::new(&env::var("OUT_DIR")?).join("admin.bin"), admin.encode_to_vec())?;
    tonic_prost_build::configure()
        .message_attribute(".flightgate.admin", "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default)]")
        .compile_fds(admin)?;
    tonic_prost_build::configure().bytes(".").compile_fds(protox::compile(["flight.proto"], ["proto"])?)?;
    Ok(())
}

fn link_duckdb() -> Result<()> {
    let folder = match env::var_os("DUCKDB_LIB_DIR") {
        Some(folder) => fs::canonicalize(folder)?,
        None => cached_duckdb()?,
    };
    let origin = if env::var("CARGO_CFG_TARGET_OS")? == "macos" { "@executable_path" } else { "$ORIGIN" };
    println!("cargo::rerun-if-changed={}", folder.display());
    println!("cargo::rustc-link-search=native={}", folder.display());
    // The first run path serves an unpacked archive; the second, a checkout and `cargo install`.
    println!("cargo::rustc-link-arg=-Wl,-rpath,{origin}/../lib");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", folder.display());
    Ok(())
}

fn cached_duckdb() -> Result<PathBuf> {
    let (os, arch) = (env::var("CARGO_CFG_TARGET_OS")?, env::var("CARGO_CFG_TARGET_ARCH")?);
    let (platform, digest) = match (os.as_str(), arch.as_str()) {
        ("linux", "x86_64") => ("linux-x64", "2f9b6e86ad150db10be37ba9488840ef80d13e5bc19cc9c38a67f0969ef3e556"),
        ("linux", "aarch64") => ("linux-arm64", "7beb1a3497a24a5ae4de0fbd530d369ef32c557e64fef2ccf332ae4e1308a2d5"),
        ("macos", "x86_64") => ("darwin-x64", "ecbc922062aaea4150916e35d242553aa5dcfe22f9009867b27b9c7303bdabec"),
        ("macos", "aarch64") => ("darwin-arm64", "8a9423d21189b73bdff0436eebbf42aeaa2ae6b13fc97c0d9ca293e27ba06877"),
        _ => return Err(format!("DuckDB publishes none for {os} on {arch}").into()),
    };
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.ok_or("there is no home folder to keep it in")?.join("flightgate");
    let folder = cache.join(format!("duckdb-{DUCKDB_VERSION}-{platform}"));
    if folder.exists() {
        return Ok(folder);
    }

    fs::create_dir_all(&cache)?;
    let scratch = tempfile::tempdir_in(&cache)?;
    let package = format!("@duckdb/node-bindings-{platform}@{DUCKDB_VERSION}");
    let archive = format!("duckdb-node-bindings-{platform}-{DUCKDB_VERSION}.tgz");
    run("npm", &["pack", &package], scratch.path())?;
    let found = Sha256::digest(fs::read(scratch.path().join(&archive))?);
    if found.iter().map(|byte| format!("{byte:02x}")).collect::<String>() != digest {
        return Err(format!("{package} does not have the pinned digest").into());
    }
    run("tar", &["-xzf", &archive], scratch.path())?;
    // The rename is atomic, and fails harmlessly if a parallel build came first.
    match fs::rename(scratch.path().join("package"), &folder) {
        Err(error) if !folder.exists() => Err(error.into()),
        _ => Ok(folder),
    }
}

fn run(program: &str, arguments: &[&str], folder: &Path) -> Result<()> {
    let output = Command::new(program).args(arguments).current_dir(folder).output();
    let output = output.map_err(|error| format!("{program}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{program}: {}", String::from_utf8_lossy(&output.stderr).replace('\n', " ")).into());
    }
    Ok(())
}
