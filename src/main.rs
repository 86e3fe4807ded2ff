fn main() -> std::process::ExitCode {
    puente::cli::main()
}
