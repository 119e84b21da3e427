//! Gives the agent the linker options that a preloaded library needs.

fn main() {
    // Start before the program's other libraries, so that their constructors are sampled too.
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,initfirst,-z,nodelete");
        // A name that is neither defined nor weak would stop some program, so it has to stop the build.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,defs");
        // Before glibc 2.34 a program may lack these. From then on they are empty archives, and add nothing.
        println!("cargo::rustc-link-arg-cdylib=-Wl,--push-state,--no-as-needed,-ldl,-lpthread,--pop-state");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
