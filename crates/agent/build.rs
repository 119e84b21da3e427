fn main() {
    // Start before the program's other libraries, so that their constructors are sampled too.
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,initfirst,-z,nodelete");
        // A name that is missing would stop every program, so it has to stop the build.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,defs");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
