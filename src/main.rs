// It also replaces `malloc`, on which DuckDB spends half of a small statement's instructions.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    flightgate::cli::main()
}
