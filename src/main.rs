fn main() -> std::process::ExitCode {
    poolshim::cli::main()
}
